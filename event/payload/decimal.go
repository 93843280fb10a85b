package payload

import (
	"errors"
	"math/big"
	"regexp"
)

// A Decimal is an exact number as its digits, such as "19.90". PostgreSQL's numeric and the decimal libraries take it as it is.
type Decimal string

// maxDigits and the short exponent keep arithmetic on a stranger's number cheap.
const maxDigits = 1000

var decimalForm = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?$`)

func (d Decimal) valid() bool { return len(d) <= maxDigits && decimalForm.MatchString(string(d)) }

// Rat returns the value, or nil if d is not a number. One that was decoded always is.
func (d Decimal) Rat() *big.Rat {
	if !d.valid() {
		return nil
	}
	r, _ := new(big.Rat).SetString(string(d))
	return r
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Decimal) UnmarshalText(text []byte) error {
	if !Decimal(text).valid() {
		return errors.New("a decimal is not a number")
	}
	*d = Decimal(text)
	return nil
}
