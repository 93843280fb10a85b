package once

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	oncestore "github.com/postroom/postroom/internal/store/once"
)

// A Key names one business intent, within one operation. Make it from what identifies the intent,
// never from the clock or a random value drawn for the attempt.
type Key string

// NewKey joins parts with colons: NewKey("order", "ORD-1042") is "order:ORD-1042". Different lists of
// parts give different keys, since colons, percent signs and unprintable bytes in a part are escaped.
//
// If a part is empty, so is the key, which every operation refuses. A missing id therefore
// cannot make all orders share one key.
func NewKey(parts ...string) Key {
	var b strings.Builder
	for i, part := range parts {
		if part == "" {
			return ""
		}
		if i > 0 {
			b.WriteByte(':')
		}
		for part != "" {
			r, size := utf8.DecodeRuneInString(part)
			if r == ':' || r == '%' || r == ' ' || !keyRune(r) {
				for _, c := range []byte(part[:size]) {
					fmt.Fprintf(&b, "%%%02X", c)
				}
			} else {
				b.WriteRune(r)
			}
			part = part[size:]
		}
	}
	return Key(b.String())
}

// Step returns the key of one step of k's intent: NewKey("order", id).Step("charge", "2")
// is the order's second payment. It is empty if k or a part is.
func (k Key) Step(name string, parts ...string) Key {
	step := NewKey(append([]string{name}, parts...)...)
	if k == "" || step == "" {
		return ""
	}
	return k + ":" + step
}

// keyRune does not use Unicode's tables of printable characters, which grow: a key must come out the same from every build.
func keyRune(r rune) bool { return r != utf8.RuneError && !unicode.IsControl(r) }

func (k Key) check() error {
	switch {
	case strings.TrimSpace(string(k)) == "":
		return fmt.Errorf("%w: it is empty, or was made from an empty part", ErrInvalidKey)
	case len(k) > oncestore.MaxKey:
		return fmt.Errorf("%w: it is %d bytes, and the limit is %d; use a digest of the long part", ErrInvalidKey, len(k), oncestore.MaxKey)
	case strings.ContainsFunc(string(k), func(r rune) bool { return !keyRune(r) }):
		return fmt.Errorf("%w: it has control characters or is not UTF-8; NewKey escapes them", ErrInvalidKey)
	}
	return nil
}
