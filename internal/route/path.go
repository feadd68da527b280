package route

import (
	"errors"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// fold reduces a path to what lenient upstreams make of it. Express and
// ASP.NET ignore letter case and a final slash, Windows drops the dots and
// spaces that end a name, and some frameworks normalise and fold Unicode.
func fold(path string) string {
	if !isASCII(path) {
		path = strings.ToLower(strings.ToUpper(norm.NFKC.String(visible(path))))
		path = strings.ReplaceAll(path, "ß", "ss")
	}
	path = strings.ToLower(path)
	if strings.ContainsFunc(path, isDotOrSpace) {
		segments := strings.Split(path, "/")
		for i, segment := range segments {
			segments[i] = strings.TrimSpace(strings.TrimRightFunc(segment, isDotOrSpace))
		}
		path = strings.Join(segments, "/")
	}
	return strings.TrimRight(path, "/")
}

// visible drops the formatting characters, such as a zero-width joiner, that
// some file systems ignore in a name.
func visible(path string) string {
	return strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, path)
}

func isASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// checkAlways refuses what no route can forward safely.
func checkAlways(target *url.URL) error {
	if target.Opaque != "" || !strings.HasPrefix(target.Path, "/") {
		return errors.New("the path does not start with a slash")
	}
	if strings.ContainsFunc(target.Path, unicode.IsControl) {
		return errors.New("the path has a control character")
	}
	// HTTP/2 can carry one, and it would end the target of an HTTP/1 request line.
	if strings.Contains(target.RawQuery, " ") {
		return errors.New("the query has a space")
	}
	for segment := range strings.SplitSeq(target.Path, "/") {
		if segment == "." || segment == ".." {
			return errors.New("the path has a dot segment")
		}
	}
	return nil
}

// CheckPath refuses a path whose segments upstreams disagree about. The target
// is as net/url parsed it: Path decoded once, RawPath as sent if that is unusual.
func CheckPath(target *url.URL) error {
	if err := checkAlways(target); err != nil {
		return err
	}
	if err := checkEscapes(target.RawPath); err != nil {
		return err
	}
	path := target.Path
	if !isASCII(path) {
		if !utf8.ValidString(path) {
			return errors.New("the path is not UTF-8")
		}
		// Normalising turns a fullwidth full stop or solidus into the real one.
		// It must not compose: an accent after %3f would hide that escape.
		path = norm.NFKD.String(visible(path))
		if strings.Count(path, "/") != strings.Count(target.Path, "/") {
			return errors.New("the path has a character that stands for a slash")
		}
	}
	switch {
	case strings.Contains(path, "//"):
		return errors.New("the path has an empty segment")
	case strings.ContainsAny(path, `\;?#`):
		return errors.New(`the path has one of \ ; ? #, at which some servers split it`)
	case HasEscape(path):
		return errors.New("the path is percent-encoded twice")
	}
	for segment := range strings.SplitSeq(path, "/") {
		if segment != "" && strings.TrimFunc(segment, isDotOrSpace) == "" {
			return errors.New("the path has a segment of only dots and spaces")
		}
	}
	return nil
}

func isDotOrSpace(r rune) bool { return r == '.' || unicode.IsSpace(r) }

// checkEscapes refuses an escaped slash, letter or digit: some upstreams route
// on the decoded path, and others on the path as sent.
func checkEscapes(rawPath string) error {
	for i := 0; i+2 < len(rawPath); i++ {
		if rawPath[i] != '%' {
			continue
		}
		decoded, err := url.PathUnescape(rawPath[i : i+3])
		if err != nil {
			return errors.New("the path has a malformed escape")
		}
		if c := decoded[0]; isAlphanumeric(c) || strings.IndexByte("/.-_", c) >= 0 {
			return errors.New("the path has a needless or ambiguous escape, " + rawPath[i:i+3])
		}
	}
	return nil
}

// HasEscape reports whether decoding s once more would change it, counting the
// %uXXXX form of IIS.
func HasEscape(s string) bool {
	for i := 0; i+2 < len(s); i++ {
		if s[i] == '%' && (IsHex(s[i+1]) || s[i+1]|0x20 == 'u') && IsHex(s[i+2]) {
			return true
		}
	}
	return false
}

// IsHex reports whether c is a hexadecimal digit.
func IsHex(c byte) bool { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'f' }

func isDigit(c byte) bool        { return '0' <= c && c <= '9' }
func isAlphanumeric(c byte) bool { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z' }

// FoldName reduces the name of a header or parameter to its lower-case letters
// and digits. CGI and its heirs read X_User and X.User as X-User.
func FoldName(name string) string {
	folded := make([]byte, 0, 64)
	for _, r := range name {
		if r >= utf8.RuneSelf {
			r = unicode.ToLower(unicode.ToUpper(r))
		}
		if c := byte(r); r < utf8.RuneSelf && isAlphanumeric(c) { //nolint:gosec // ASCII fits a byte
			folded = append(folded, c|0x20) // lower case, and digits have that bit already
		}
	}
	return string(folded)
}

// GatewayPrefix is folded. grpc-gateway passes the headers that have it on without it.
const GatewayPrefix = "grpcmetadata"

// IsOneOf reports whether an upstream could take a header for one of the folded names.
func IsOneOf(header string, folded []string) bool {
	name := FoldName(header)
	return slices.Contains(folded, name) || slices.Contains(folded, strings.TrimPrefix(name, GatewayPrefix))
}
