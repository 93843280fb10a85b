package console

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// link makes a relative URL from a page and pairs of names and values, less the empty values.
// All pages lie side by side and all links are relative, so the console never needs its prefix.
func link(page string, pairs ...string) string {
	var query []string
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			query = append(query, url.QueryEscape(pairs[i])+"="+url.QueryEscape(pairs[i+1]))
		}
	}
	if page == "" {
		page = "./"
	}
	if len(query) == 0 {
		return page
	}
	return page + "?" + strings.Join(query, "&")
}

// number writes 1234567 as 1,234,567.
func number(n int64) string {
	s := strconv.FormatInt(n, 10)
	for i := len(s) - 3; i > 0 && s[i-1] != '-'; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

// atLeast marks a number that is only a lower bound.
func atLeast(n int64, partial bool) string {
	if partial {
		return number(n) + "+"
	}
	return number(n)
}

// bounded writes a count that stops at limit.
func bounded(n, limit int64) string { return atLeast(n, n >= limit) }

// compact writes 1500 as 1.5k, for the axis of a chart.
func compact(n int64) string {
	value, suffix := float64(n), ""
	for _, next := range []string{"k", "M", "G"} {
		if value >= 1000 {
			value, suffix = value/1000, next
		}
	}
	return strconv.FormatFloat(value, 'f', -1, 32) + suffix
}

// count writes a number with its noun, whose plural adds an s.
func count(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return number(n) + " " + noun + "s"
}

// span writes a duration as exactly as a person cares about.
func span(d time.Duration) string {
	d = d.Abs()
	switch {
	case d > 0 && d < time.Second:
		return fmt.Sprintf("%d ms", max(d.Milliseconds(), 1))
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 48*time.Hour && d%time.Hour < time.Minute:
		return fmt.Sprintf("%d h", d/time.Hour)
	case d < 48*time.Hour:
		return fmt.Sprintf("%d h %d min", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%d days", d/(24*time.Hour))
}

func relative(t, now time.Time) string {
	switch d := now.Sub(t); {
	case d.Abs() < time.Second:
		return "just now"
	case d < 0:
		return "in " + span(d)
	default:
		return span(d) + " ago"
	}
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// sentence turns a code such as too_old into "Too old".
func sentence(code string) string { return capital(strings.ReplaceAll(code, "_", " ")) }

func capital(s string) string {
	first, size := utf8.DecodeRuneInString(s)
	if size == 0 || first == utf8.RuneError {
		return s
	}
	return string(unicode.ToUpper(first)) + s[size:]
}

// visible keeps lines and tabs, and spells out what a browser would drop or obey: invalid bytes,
// control characters, and the invisible ones that reorder or disguise text.
func visible(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1, r < utf8.RuneSelf && unicode.IsControl(r) && r != '\n' && r != '\t':
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case r > 0xffff && unicode.Is(unicode.Cf, r):
			fmt.Fprintf(&b, `\U%08x`, r)
		case r >= utf8.RuneSelf && unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp):
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}
