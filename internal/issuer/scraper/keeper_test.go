package scraper

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestEachCertificateServesThirtyDaysAndIsGoodForSixty(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		all := []*x509.Certificate{w.settle()}
		one, other := w.signer(), w.signer()
		time.Sleep(time.Hour)
		for today := 1; today <= 200; today++ {
			for _, pause := range []time.Duration{day - time.Hour, time.Hour} {
				time.Sleep(pause)
				for range 2 {
					testkit.Check(t, one.round(t.Context()))
					other.rounds(1)
				}
			}
			if now, last := w.inUse(), all[len(all)-1]; !now.Equal(last) {
				if bytes.Equal(now.RawSubjectPublicKeyInfo, last.RawSubjectPublicKeyInfo) {
					t.Error("the key is the same")
				}
				all = append(all, now)
			}
			if want := all[max(0, len(all)-2):]; len(all) != today/30+1 || !slices.EqualFunc(w.listed(), want, (*x509.Certificate).Equal) {
				t.Fatalf("day %d: %d were made, and %d are good", today, len(all), len(w.listed()))
			}
		}
	})
}

func TestPlannedRenewalGivesGatesAnHourAndListsOneMeanwhile(t *testing.T) {
	for _, restart := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			old := w.settle()
			time.Sleep(30 * day)
			one, other, entries := w.signer(), w.signer(), 2
			one.rounds(1)
			if restart {
				one, entries = w.signer(), 3
			}
			for began := time.Now(); w.inUse().Equal(old); other.rounds(1) {
				if time.Since(began) > time.Duration(entries-1)*61*time.Minute {
					t.Fatalf("restart %t: nothing was delivered", restart)
				}
				testkit.Check(t, one.round(t.Context()))
			}
			if notice := age(w.inUse(), time.Now()); notice < 59*time.Minute || len(w.listed()) != entries {
				t.Errorf("restart %t: gates had %s, and %d are listed", restart, notice, len(w.listed()))
			}
		})
	}
}

func TestTroubleDuringAPlannedRenewalDoesNotWaitForIt(t *testing.T) {
	for name, trouble := range map[string]func(*world){
		"missing": func(w *world) { w.setSecret(nil, nil) },
		"spoilt":  func(w *world) { w.setSecret(w.secret.Data[corev1.TLSCertKey], nil) },
		"revoked": func(w *world) { w.setList("") },
	} {
		for _, restart := range []bool{false, true} {
			inWorld(t, func(t *testing.T, w *world) {
				w.settle()
				time.Sleep(30 * day)
				s := w.signer()
				if s.rounds(3); restart {
					s = w.signer()
				}
				trouble(w)
				if s.rounds(2); w.inUse() == nil {
					t.Errorf("%s, restart %t: the Secret has no good certificate", name, restart)
				}
			})
		}
	}
}

// From an empty or due Secret to a full one a signer makes six calls. It may stall before any.
func TestLaggingSignerNeitherDisplacesNorBringsBack(t *testing.T) {
	for call := range 6 {
		for _, test := range []struct{ revoke, otherSigner bool }{{false, true}, {true, true}, {true, false}} {
			t.Run(fmt.Sprintf("call %d %+v", call, test), func(t *testing.T) {
				inWorld(t, func(t *testing.T, w *world) {
					w.settle()
					time.Sleep(lifetime - time.Hour) // so that the notice is one round
					var revoked list
					var others *x509.Certificate
					s := w.signer()
					s.before = map[int]func(){call: func() {
						if test.revoke {
							revoked = w.listed()
							w.setList("")
						}
						if test.otherSigner {
							others = w.settle()
						}
					}}
					s.rounds(4)
					if now := w.inUse(); now == nil || test.otherSigner && !now.Equal(others) {
						t.Error("the Secret has no good certificate, or not the other signer's")
					}
					for _, c := range revoked {
						if slices.ContainsFunc(w.listed(), c.Equal) {
							t.Error("a revoked certificate is back")
						}
					}
				})
			})
		}
	}
}

func TestSpoiltSecretIsReplacedAndNeverListed(t *testing.T) {
	for name, spoil := range map[string]func(t *testing.T, w *world, certificate, key []byte){
		"is missing":    func(_ *testing.T, w *world, _, key []byte) { w.setSecret(nil, key) },
		"is not listed": func(t *testing.T, w *world, _, _ []byte) { w.setSecret(newPair(t, time.Now())) },
		"is not listed, or": func(t *testing.T, w *world, certificate, key []byte) {
			planted, _ := newPair(t, time.Now())
			w.setSecret(slices.Concat(certificate, planted), key)
		},
		"has no key that fits": func(t *testing.T, w *world, certificate, _ []byte) {
			_, key := newPair(t, time.Now())
			w.setSecret(certificate, key)
		},
		"has too large a key": func(_ *testing.T, w *world, certificate, key []byte) {
			w.setSecret(certificate, bytes.Repeat(key, 100))
		},
	} {
		inWorld(t, func(t *testing.T, w *world) {
			first := w.settle()
			spoil(t, w, w.secret.Data[corev1.TLSCertKey], w.secret.Data[corev1.TLSPrivateKeyKey])
			s := w.signer()
			s.rounds(2)
			testkit.Contains(t, s.log.String(), name, "gave the scraper")
			if listed := w.listed(); len(listed) != 2 || !listed[0].Equal(first) || !listed[1].Equal(w.inUse()) {
				t.Errorf("%s: %d are listed", name, len(listed))
			}
		})
	}
}

func TestCertificateFromAWrongClockIsReplaced(t *testing.T) {
	for _, offset := range []time.Duration{-61 * day, day} {
		inWorld(t, func(t *testing.T, w *world) {
			certificate, key := newPair(t, time.Now().Add(offset))
			w.setList(string(certificate))
			w.setSecret(certificate, key)
			w.settle()
		})
	}
}

func TestDamagedListKeepsItsGoodEntriesAndLosesAPastedKey(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		certificate, key := newPair(t, time.Now().Add(-day))
		w.setList("\ufeff# ours\n" + strings.ReplaceAll(string(certificate)+string(key), "\n", "\r\n") + string(certificate[:100]))
		s := w.signer()
		s.rounds(2)
		testkit.Contains(t, s.log.String(), "level=WARN", "damaged")
		if text := w.record.Data["scrapers.crt"]; text != string(certificate)+string(w.secret.Data[corev1.TLSCertKey]) {
			t.Errorf("the list is\n%s", text)
		}
	})
}

func TestSecretThatRefusesWritesCostsOneEntryAndOneLogLine(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.frozen = true
		s := w.signer()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		s.Run(ctx)
		if len(w.listed()) != 1 || strings.Count(s.log.String(), "level=ERROR") != 1 {
			t.Errorf("%d are listed after\n%s", len(w.listed()), s.log.String())
		}
	})
}

func TestEndlessTroubleLeavesTheListShortAndWhatIsInUseOnIt(t *testing.T) {
	for name, trouble := range map[string]func(*world, *testSigner){
		"every signer is killed after one round": func(w *world, _ *testSigner) { w.signer().rounds(1) },
		"the Secret is emptied at once":          func(w *world, s *testSigner) { w.setSecret(nil, nil); s.rounds(1) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				endure := func(inUse ...*x509.Certificate) {
					t.Helper()
					s, changes := w.signer(), 0
					for range time.Hour / period {
						version := w.record.ResourceVersion
						if trouble(w, s); w.record.ResourceVersion != version {
							changes++
							w.expectListed(inUse...)
						}
					}
					if changes < 2*maxListed || changes > 60+maxListed {
						t.Errorf("the list changed %d times in an hour", changes)
					}
				}
				// A scraper may hold either of these, and the second is only a minute old.
				first := w.settle()
				time.Sleep(30 * day)
				w.setSecret(nil, nil)
				second := w.settle()
				w.setSecret(nil, nil)
				endure(first, second)

				// This one is in the middle of a full list when the Secret is lost.
				third := w.settle()
				time.Sleep(day)
				w.setSecret(nil, nil)
				endure(first, second, third)
				w.settle()
			})
		})
	}
}

func TestFullListNeverDropsTheSecretsCertificate(t *testing.T) {
	for inSecret := range maxListed {
		inWorld(t, func(t *testing.T, w *world) {
			var text []byte
			for i := range maxListed {
				certificate, key := newPair(t, time.Now())
				if text = append(text, certificate...); i == inSecret {
					w.setSecret(certificate, key)
				}
			}
			w.setList(string(text))
			inUse := w.inUse()
			for range 2 * maxListed {
				time.Sleep(max(2*fullNotice, time.Until(halfway(inUse))))
				w.signer().rounds(1)
				w.expectListed(inUse)
			}
			if w.listed().String() == string(text) {
				t.Error("nothing was listed")
			}
		})
	}
}
