package pgtx

import (
	"fmt"
	"os"
	"strings"
)

var escaper = strings.NewReplacer(`\`, `\\`, `'`, `''`)

// Inline writes up to nine arguments into query, for a [Driver] that is Inline. Each is nil, a bool, an integer or
// UTF-8 without NUL. None may be users' content, since the server may log a statement's text.
// It is not for a transaction whose client_encoding users' code may have changed.
func Inline(query string, args ...any) string {
	return os.Expand(query, func(number string) string {
		if arg := args[number[0]-'1']; arg != nil {
			return "E'" + escaper.Replace(fmt.Sprint(arg)) + "'"
		}
		return "NULL"
	})
}
