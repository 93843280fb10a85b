package pgschema

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"unicode"
)

// An Encoding lets a schema in a database that is not UTF8 store the text of errors and responses.
// The zero value is ready to use.
type Encoding struct{ name atomic.Pointer[string] }

// Fit rewrites texts, which get no longer, without the characters that the database might refuse.
// It asks the database once, at the first text that is not ASCII.
func (e *Encoding) Fit(ctx context.Context, q Querier, texts ...*string) error {
	return e.FitBy(func(query string, into *string) error { return q.QueryRowContext(ctx, query).Scan(into) }, texts...)
}

// FitBy is [Encoding.Fit] for any driver.
func (e *Encoding) FitBy(ask func(query string, into *string) error, texts ...*string) error {
	for _, s := range texts {
		if !strings.ContainsFunc(*s, func(r rune) bool { return r > unicode.MaxASCII }) {
			continue
		}
		if e.name.Load() == nil {
			var name string
			if err := ask("SHOW server_encoding", &name); err != nil {
				return fmt.Errorf("read the database's encoding: %w", err)
			}
			e.name.Store(&name)
		}
		name := *e.name.Load()
		if name == "UTF8" || name == "SQL_ASCII" { // the second stores any bytes
			return nil
		}
		*s = strings.Map(func(r rune) rune {
			if r <= unicode.MaxASCII || (name == "LATIN1" || name == "WIN1252") && r >= 0xa0 && r <= unicode.MaxLatin1 {
				return r
			}
			return '?'
		}, strings.ReplaceAll(*s, "…", "..."))
	}
	return nil
}
