package pgtx

import (
	"fmt"
	"os"
	"strings"
	"unicode"
)

// Literal returns SQL for the text s. That is in ASCII, and reads the same under any setting and in any server encoding.
// A NUL, invalid UTF-8 or a character that the database lacks fails the statement.
//
// For ASCII it is a constant, which takes any type. Otherwise it is an expression of type text, so cast it for another type.
func Literal(s string) string {
	if strings.ContainsFunc(s, func(r rune) bool { return r == 0 || r > unicode.MaxASCII }) {
		// No escape serves every encoding: SQL_ASCII refuses \u, and LATIN1 takes \x for its own bytes.
		// Without COLLATE it would have the collation of the encoding's name, and fit no index.
		return fmt.Sprintf(`(pg_catalog.convert_from(E'\\x%x', 'UTF8') COLLATE pg_catalog."default")`, s)
	}
	return "E'" + escaper.Replace(s) + "'"
}

var escaper = strings.NewReplacer(`\`, `\\`, `'`, `''`)

// Inline writes up to nine arguments into query, for a [Driver] that is Inline. Each is nil, a bool, an integer or
// text as for [Literal]. None may be users' content, since the server may log a statement's text.
func Inline(query string, args ...any) string {
	return os.Expand(query, func(number string) string {
		if arg := args[number[0]-'1']; arg != nil {
			return Literal(fmt.Sprint(arg))
		}
		return "NULL"
	})
}
