// Package scraper keeps the client certificate that scrapers show to gates. It
// calls only the API server, and touches two keys of one Secret, and the key
// scrapers.crt of the signer's own ConfigMap: the list.
//
// # Why it is safe
//
// The certificate is self-signed, no CA, and for client authentication alone. It
// chains to nothing, so the API server refuses it and its key can vouch for no
// other. A gate accepts it only because the list holds those very bytes.
//
// The adversary can write the Secret, which lies in another namespace. Nothing
// there is believed. The only certificate that is ever added to the list is one
// that was made a moment before, in the same call (Keeper.list). All else in a new
// list was in the version that the write is conditional on. So a planted
// certificate is never listed, and an entry that an administrator has taken out
// never comes back, however far a signer lags and whether or not one was running.
//
// A key leaves the signer's memory only for the Secret, and only in a later round
// that finds its certificate listed (Keeper.deliver). By then gates have had a
// period to see the list, or about an hour if the one in use is merely old. A signer
// that is killed in between, or loses to another, leaves an entry whose key nobody has.
//
// Signers elect no leader. Each round reads the Secret before the list, so whatever
// another signer has put in the Secret is seen to be listed, and the Secret is
// written on condition that it is the version that was found wanting. A good
// certificate is therefore replaced only when it is due.
//
// An entry leaves the list when it has expired, or to make room in a full one
// (list.go). That is never the Secret's, nor one of the two that were there before
// the trouble began, nor one that served for longer than the others. So a Secret
// that is lost, refuses writes or is spoilt again and again revokes nothing that
// scrapers have settled on, and changes the list about once a minute at most.
//
// # What it does not defend
//
// Whoever can read the Secret is the scraper until the list is emptied, and can
// read the next key too. Whoever can write the Secret can stop scrapes. Whoever
// can write the list, as the signer can, decides who the scraper is, and restoring
// it from a backup restores what was revoked.
package scraper
