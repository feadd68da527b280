// Package scraper recognizes the monitors' client certificate, by a list that it
// is given. It touches nothing.
//
// # Why it is safe
//
//   - A certificate counts only if it is, byte for byte, on the list, and the handshake
//     has proved that the caller holds its key. No chain is built and no signature
//     checked, so a listed certificate vouches for no other, even if it is a CA.
//   - Nothing that a certificate says is believed but its expiry. Each is the same
//     user, in no group, so the list cannot be used to pose as anyone else.
//   - Only this package can make a Caller. A certificate from a CA, or a token, may
//     have that user's name, and gets what RBAC gives the name and no more.
//   - No verdict is remembered. Each request is held against the list as it is then, and
//     Caller.Revoked ends those under way. An empty list, like the zero List, admits nobody.
//   - The list has no secret, and a gate that is scraped learns none. Unlike a token,
//     what it sees opens no other gate.
//
// Whoever can write the list can read the metrics. Package identity says where it comes from.
package scraper
