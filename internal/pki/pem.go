// Package pki reads, writes and signs certificates and keys. It touches neither
// files nor the network.
package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	// joint is where cat put a file after one with no final newline.
	joint = regexp.MustCompile(`(-----END [A-Z0-9 ]+-----)(\S)`)
	// A line that is commented out neither begins nor ends a block.
	beginLine = regexp.MustCompile(`(?m)^[^#\n]*-----BEGIN`)
	endLine   = regexp.MustCompile(`(?m)^[^#\n]*-----END`)
)

// decode returns the blocks of PEM text, and counts those that encoding/pem passes
// over without a word. It reads files that were joined, byte order marks and all.
func decode(text []byte) (blocks []*pem.Block, damaged int, joined bool) {
	text = bytes.ReplaceAll(text, []byte("\ufeff"), nil)
	joined = joint.Match(text)
	text = joint.ReplaceAll(text, []byte("$1\n$2"))
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	return blocks, max(len(beginLine.FindAllIndex(text, -1)), len(endLine.FindAllIndex(text, -1))) - len(blocks), joined
}

// Bundle is the usable certificates of PEM text.
type Bundle struct {
	Certificates []*x509.Certificate
	// Warning, unless nil, says what is wrong with the rest of the text. Whoever
	// reads a bundle passes that on, with the name of its file.
	Warning error
}

// ParseBundle fails only if text has no usable certificate: one that is damaged,
// or that Go refuses, does not cost the others. Keys and comments are ignored.
func ParseBundle(text []byte) (Bundle, error) {
	var bundle Bundle
	var faults []string
	blocks, damaged, joined := decode(text)
	for i, block := range blocks {
		if !strings.HasSuffix(block.Type, "CERTIFICATE") {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if block.Type != "CERTIFICATE" || len(block.Headers) > 0 { // these may carry limits on trust
			err = errors.New("not a plain CERTIFICATE")
		}
		if err != nil {
			faults = append(faults, fmt.Sprintf("PEM block %d is skipped: %v", i+1, err))
		} else {
			bundle.Certificates = append(bundle.Certificates, certificate)
		}
	}
	const mostFaults = 3
	if len(faults) > mostFaults {
		faults = append(faults[:mostFaults], fmt.Sprintf("so are %d more", len(faults)-mostFaults))
	}
	if damaged > 0 {
		faults = append(faults, fmt.Sprintf("damaged or unfinished PEM blocks are skipped: %d", damaged))
	}
	if joined {
		faults = append(faults, "an END line lacks its newline, so other programs will miss certificates")
	}
	if len(faults) > 0 {
		bundle.Warning = errors.New(strings.Join(faults, "; "))
	}
	if len(bundle.Certificates) == 0 {
		return bundle, errors.New(strings.Join(append([]string{"it holds no usable PEM certificate"}, faults...), "; "))
	}
	return bundle, nil
}

// Pool returns a new pool of the certificates. It is never nil, which to
// crypto/x509 would mean the system's CAs.
func (b Bundle) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range b.Certificates {
		pool.AddCert(certificate)
	}
	return pool
}

// EncodeCertificates returns PEM that any program reads whole.
func EncodeCertificates(certificates ...*x509.Certificate) []byte {
	var text []byte
	for _, certificate := range certificates {
		text = append(text, encode("CERTIFICATE", certificate.Raw)...)
	}
	return text
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// EncodeKeyPair returns a certificate's chain and its key as PEM.
func EncodeKeyPair(pair *tls.Certificate) (chain, key []byte, err error) {
	for _, der := range pair.Certificate {
		chain = append(chain, encode("CERTIFICATE", der)...)
	}
	key, err = EncodeKey(pair.PrivateKey)
	return chain, key, err
}

// ParseKeyPair reads a certificate chain and its key, which may be in the same
// text. Unlike a bundle, a chain is of no use with a part missing.
func ParseKeyPair(chain, key []byte) (*tls.Certificate, error) {
	chain, damaged := tidy(chain)
	if damaged {
		return nil, errors.New("a PEM block is damaged or unfinished")
	}
	key, _ = tidy(key)
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, err
	}
	return &pair, nil
}

func tidy(text []byte) (tidied []byte, damaged bool) {
	blocks, lost, _ := decode(text)
	for _, block := range blocks {
		tidied = append(tidied, pem.EncodeToMemory(block)...)
	}
	return tidied, lost > 0
}
