package pgtx

import (
	"encoding/hex"
	"strconv"
)

// Array returns values as the text of a PostgreSQL array, which every driver can send. A nil []byte is NULL.
func Array[T string | []byte | int | int32 | int64 | bool](values []T) string {
	b := append(make([]byte, 0, 2+16*len(values)), '{')
	for i := range values {
		if i > 0 {
			b = append(b, ',')
		}
		switch v := any(&values[i]).(type) {
		case *string:
			b = appendQuoted(b, *v)
		case *[]byte:
			if *v == nil {
				b = append(b, "NULL"...)
			} else {
				b = append(hex.AppendEncode(append(b, `"\\x`...), *v), '"')
			}
		case *int:
			b = strconv.AppendInt(b, int64(*v), 10)
		case *int32:
			b = strconv.AppendInt(b, int64(*v), 10)
		case *int64:
			b = strconv.AppendInt(b, *v, 10)
		case *bool:
			b = strconv.AppendBool(b, *v)
		}
	}
	return string(append(b, '}'))
}

func appendQuoted(b []byte, s string) []byte {
	b = append(b, '"')
	for i := range len(s) {
		if s[i] == '"' || s[i] == '\\' {
			b = append(b, '\\')
		}
		b = append(b, s[i])
	}
	return append(b, '"')
}
