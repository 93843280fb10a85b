package pgtx_test

import (
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestQuotedTextReadsTheSameInAnyEncoding(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t, nil).URL()
	for _, encoding := range []string{"UTF8", "LATIN1", "SQL_ASCII"} {
		_, err := testenv.Open(t, url, "").ExecContext(t.Context(), `CREATE DATABASE "`+encoding+`" TEMPLATE template0 LOCALE 'C' ENCODING `+encoding)
		testenv.Must(t, err)
		db := testenv.Open(t, strings.Replace(url, "/postgres?", "/"+encoding+"?", 1), "")
		read := func(stmts string) (got string, err error) {
			tx := db.MustBeginTx(t.Context(), nil)
			defer func() { _ = tx.Rollback() }()
			tx.MustExec(`SET LOCAL client_encoding = LATIN1; SET LOCAL standard_conforming_strings = off; SET LOCAL backslash_quote = off`)
			if _, err := tx.Exec(stmts); err != nil {
				return "", err
			}
			tx.MustExec(`RESET client_encoding`)
			err = tx.Get(&got, `SELECT current_setting('app.text')`)
			return got, err
		}
		for name, set := range map[string]func(string) string{
			"Inline":        func(s string) string { return pgtx.Inline(`SELECT set_config('app.text', $1, true)`, s) },
			"ThenSetCustom": func(s string) string { return pgtx.ThenSetCustom("app.text", s) },
		} {
			for _, text := range []string{"", "'; \\' $2 --\n\x01", `López \'`} {
				if got, err := read(set(text)); err != nil || got != text {
					t.Errorf("%s, %s: got %q and %v, want %q", encoding, name, got, err, text)
				}
			}
			for _, notText := range []string{"a\xff", "a\x00b"} {
				if got, err := read(set(notText)); err == nil {
					t.Errorf("%s, %s: %q became %q", encoding, name, notText, got)
				}
			}
		}
	}
}
