package render

import (
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/postroom/postroom/internal/wire/text"
)

// IsPlainWord reports whether a shell takes s as it is.
func IsPlainWord(s string) bool { return Quote(s) == s }

// Quote makes s one word for a shell, since people paste what we print.
func Quote(s string) string { return text.Quote(s) }

// Clip shortens s to n characters, as they will be printed.
func Clip(s string, n int) string {
	s = text.Printable(s[:min(len(s), 4*n+4)])
	if utf8.RuneCountInString(s) <= n {
		return s
	}
	return string([]rune(s)[:n-1]) + "…"
}

// Number writes n in decimal.
func Number[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// Count writes a number with its noun, whose plural adds an s.
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}

// When returns s if yes, and otherwise nothing.
func When(yes bool, s string) string {
	if yes {
		return s
	}
	return ""
}

// Stamp writes t in UTC, to the millisecond.
func Stamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

func optionalStamp(t *time.Time) string {
	if t == nil {
		return ""
	}
	return Stamp(*t)
}

// span gives a length of time in its two largest units.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Hour:
		return d.Round(time.Second).String()
	case d < day:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
}

func spanOf(seconds float64) string {
	return span(time.Duration(min(seconds, 9e9) * float64(time.Second)))
}
