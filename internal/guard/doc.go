// Package guard decides one request, for the binary's server and for the library alike.
// It touches only that request, and the authenticator, reviews and handler that it is given.
//
// # Why it is safe
//
//   - There is one request path, and gate.go has it from top to bottom. Every
//     option, flag, preset and file is a row of one route table.
//   - All that can fail happens before the handler, and every failure is a refusal.
//     A route's zero value is "authorized", with no methods and no local rules.
//   - What is authorized is what is handled. The path and query go on byte for
//     byte, and one that could be read as something else is refused.
//   - A request lasts only as long as its permission, which stream.go asks for again.
//     What Kubernetes grants to every account, for its own API, is no permission.
//   - Only a route's own rules spare a request its review or, where the route says so, a
//     certificate that package scraper has found on the signer's list. No name does.
//   - The caller's token, and any header that claims an identity, are for the handler to
//     Strip, which both handlers do last, before they pass the request on.
//   - A probe passes on nothing of the caller's, and returns nothing of the
//     handler's but its status.
package guard
