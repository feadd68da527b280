// Package files reads files within a bound, replaces them in one step, and keeps
// values current with the files they come from. It touches only the paths that it
// is given, and temporary files beside them.
//
// Its Poller is the one way that a credential is reloaded: certificates, CAs,
// kubeconfigs and tokens. Notifications would miss a Secret volume's symlink swap
// and a replaced directory, and a poll costs a few small reads.
package files
