// Package text makes other people's bytes safe to store and to show.
package text

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Storable returns s as UTF-8 without NUL, which a text or jsonb column accepts. Other bytes become
// \xNN. A result over limit bytes is cut, and ends in an ellipsis. Different inputs may give one result.
func Storable(s string, limit int) string {
	if !utf8.ValidString(s) || strings.IndexByte(s, 0) >= 0 {
		s = escape(s[:min(len(s), limit+utf8.UTFMax)], func(r rune) bool { return r != 0 })
	}
	const ellipsis = "…"
	if len(s) <= limit {
		return s
	}
	cut := max(limit-len(ellipsis), 0)
	for cut > 0 && !utf8.RuneStart(s[cut]) {
		cut--
	}
	return s[:cut] + ellipsis
}

// Printable returns s as one line that cannot steer a terminal or reorder the text around it.
func Printable(s string) string { return escape(s, strconv.IsGraphic) }

func escape(s string, keep func(rune) bool) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if keep(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(s[:size])
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return b.String()
}
