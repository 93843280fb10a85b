// Package money has types that events borrow from another package.
package money

// An Amount is a sum in a currency's smallest unit.
type Amount struct {
	Cents    int64  `json:"cents"`
	Currency string `json:"currency"`
}

// An Account is known by its IBAN, which an unexported struct brings in.
type Account struct{ identity }

type identity struct {
	IBAN string `json:"iban"`
}

// NewAccount returns the account with that IBAN.
func NewAccount(iban string) Account { return Account{identity{iban}} }
