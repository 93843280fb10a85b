package avroform

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/avro/atype"

	"github.com/postroom/postroom/codec/registry/internal/jsontext"
)

const secondsPerDay = 24 * 60 * 60

func isTimestamp(n *node) bool {
	return n.logical == atype.TimestampMillis || n.logical == atype.TimestampMicros || n.logical == atype.TimestampNanos
}

// timeOf also reports whether the time has a form in RFC 3339.
func timeOf(count int64, logical string) (time.Time, bool) {
	t := time.Unix(0, count)
	switch logical {
	case atype.Date:
		t = time.Unix(count*secondsPerDay, 0)
	case atype.TimestampMillis:
		t = time.UnixMilli(count)
	case atype.TimestampMicros:
		t = time.UnixMicro(count)
	}
	t = t.UTC()
	return t, t.Year() >= 0 && t.Year() <= 9999
}

func appendTime(b []byte, t time.Time, logical string) []byte {
	layout := time.RFC3339Nano
	if logical == atype.Date {
		layout = time.DateOnly
	}
	return append(t.AppendFormat(append(b, '"'), layout), '"')
}

// farCount takes a number only for a time that has no other form, so that a count in the wrong unit is not taken.
func farCount(v any, logical string, bits int) (int64, bool) {
	count, err := strconv.ParseInt(number(v), 10, bits)
	_, near := timeOf(count, logical)
	return count, err == nil && !near
}

func parseTimestamp(v any, logical string) (int64, error) {
	if count, ok := farCount(v, logical, 64); ok {
		return count, nil
	}
	s, _ := v.(string)
	t, err := time.Parse(time.RFC3339, s)
	switch {
	case err != nil:
		return 0, errors.New("it must be a time in RFC 3339 form")
	case logical == atype.TimestampMillis:
		return t.UnixMilli(), nil
	case logical == atype.TimestampMicros:
		return t.UnixMicro(), nil
	case !time.Unix(0, t.UnixNano()).Equal(t):
		return 0, errors.New("it is outside the years 1678 to 2261, which timestamp-nanos can hold")
	}
	return t.UnixNano(), nil
}

func parseDate(v any) (int32, error) {
	if count, ok := farCount(v, atype.Date, 32); ok {
		return int32(count), nil
	}
	s, _ := v.(string)
	t, err := time.Parse(time.DateOnly, s)
	if err != nil {
		t, err = time.Parse(time.RFC3339, s)
	}
	if hour, minute, second := t.Clock(); err != nil || hour+minute+second+t.Nanosecond() != 0 {
		return 0, errors.New("it must be a date such as 2006-01-02, or a time at midnight")
	}
	return int32(time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, time.UTC).Unix() / secondsPerDay), nil
}

// A byte holds more than two digits.
const maxDecimalBytes = jsontext.MaxDigits * 2 / 5

var errLongDecimal = fmt.Errorf("a decimal has more than %d bytes, or a scale above %d", maxDecimalBytes, jsontext.MaxDigits/2)

func appendDecimal(b, twosComplement []byte, scale int) ([]byte, error) {
	switch {
	case len(twosComplement) > maxDecimalBytes || scale > jsontext.MaxDigits/2:
		return nil, errLongDecimal
	case len(twosComplement) == 0:
		return nil, errors.New("a decimal has no bytes")
	}
	b = append(b, '"')
	n := new(big.Int).SetBytes(twosComplement)
	if twosComplement[0] >= 0x80 {
		n.Sub(new(big.Int).Lsh(big.NewInt(1), uint(8*len(twosComplement))), n)
		b = append(b, '-')
	}
	digits := n.String()
	digits = strings.Repeat("0", max(scale+1-len(digits), 0)) + digits
	b = append(b, digits[:len(digits)-scale]...)
	if scale > 0 {
		b = append(append(b, '.'), digits[len(digits)-scale:]...)
	}
	return append(b, '"'), nil
}

var decimalText = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)

func parseDecimal(s string, n *node) (*big.Rat, error) {
	if !decimalText.MatchString(s) {
		return nil, errors.New(`it must be a decimal such as "12.50"`)
	}
	if err := jsontext.CheckNumber(s); err != nil {
		return nil, err
	}
	if n.scale > jsontext.MaxDigits/2 || n.size > maxDecimalBytes {
		return nil, errLongDecimal
	}
	value, _ := new(big.Rat).SetString(s)
	unscaled := new(big.Rat).SetInt(new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n.scale)), nil))
	switch unscaled.Mul(unscaled, value); {
	case !unscaled.IsInt():
		return nil, fmt.Errorf("it has more than %d decimal places, and is never rounded", n.scale)
	case len(strings.TrimPrefix(unscaled.Num().String(), "-")) > n.precision:
		return nil, fmt.Errorf("it has more than %d digits before the point", n.precision-n.scale)
	}
	return value, nil
}
