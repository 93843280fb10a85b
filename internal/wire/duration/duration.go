// Package duration is the one syntax in which people give a length of time.
package duration

import (
	"errors"
	"regexp"
	"strconv"
	"time"
)

// Example describes the syntax, for error messages.
const Example = "a duration such as 30s, 90m, 1d12h or 2w"

var (
	daysOrWeeks = regexp.MustCompile(`[0-9.]+[dw]`)
	hoursIn     = map[byte]float64{'d': 24, 'w': 7 * 24}
)

// Parse is [time.ParseDuration] with two more units: d is 24 hours, and w is 7 days.
func Parse(s string) (time.Duration, error) {
	d, err := time.ParseDuration(daysOrWeeks.ReplaceAllStringFunc(s, func(part string) string {
		n, err := strconv.ParseFloat(part[:len(part)-1], 64)
		if err != nil {
			return part
		}
		return strconv.FormatFloat(n*hoursIn[part[len(part)-1]], 'f', 12, 64) + "h"
	}))
	if err != nil {
		return 0, errors.New("use " + Example)
	}
	return d, nil
}

// ParseTime takes RFC 3339, a date in UTC, or how long ago. It never returns the zero time, which means no bound.
func ParseTime(s string, now time.Time) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, s); err == nil && t.Year() > 1 && t.Year() < 9999 {
			return t, nil
		}
	}
	if d, err := Parse(s); err == nil && d >= 0 {
		return now.Add(-d), nil
	}
	return time.Time{}, errors.New("use a time such as 2026-03-01T09:30:00Z, a date, or how long ago, such as 90m or 2d")
}
