package payload

import (
	"errors"
	"fmt"
	"time"
)

// A Date is a day without a time or a zone, written as 2006-01-02.
type Date struct {
	Year  int
	Month time.Month
	Day   int
}

// In returns the start of the day in loc.
func (d Date) In(loc *time.Location) time.Time {
	return time.Date(d.Year, d.Month, d.Day, 0, 0, 0, 0, loc)
}

func (d Date) String() string { return fmt.Sprintf("%04d-%02d-%02d", d.Year, d.Month, d.Day) }

// MarshalText implements [encoding.TextMarshaler].
func (d Date) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Date) UnmarshalText(text []byte) error {
	t, err := time.Parse(time.DateOnly, string(text))
	if err != nil {
		return errors.New("a date is not in the form YYYY-MM-DD") // err quotes the payload
	}
	d.Year, d.Month, d.Day = t.Date()
	return nil
}
