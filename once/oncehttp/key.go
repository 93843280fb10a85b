package oncehttp

import (
	"errors"
	"fmt"
	"strings"
)

const (
	keyHeader      = "Idempotency-Key"
	replayedHeader = "Idempotent-Replayed"
	maxKey         = 255
)

// parseKey reads the header's value: a quoted string as in RFC 8941, or the bare key.
// Its errors are shown to the client, and never quote the value.
func parseKey(value string) (string, error) {
	value = strings.Trim(value, " \t")
	if !strings.HasPrefix(value, `"`) {
		// A proxy may join repeated headers with commas.
		if strings.ContainsAny(value, `",`) {
			return "", errors.New("has a comma or a quote; send one key, as a quoted string")
		}
		return value, checkKey(value)
	}
	var key strings.Builder
	for i := 1; i < len(value); i++ {
		c := value[i]
		switch c {
		case '"':
			if i != len(value)-1 {
				return "", errors.New("goes on after its closing quote; send one key, without parameters")
			}
			return key.String(), checkKey(key.String())
		case '\\':
			if i++; i == len(value) || value[i] != '"' && value[i] != '\\' {
				return "", errors.New("has a backslash that escapes neither a quote nor a backslash")
			}
			c = value[i]
		}
		key.WriteByte(c)
	}
	return "", errors.New("lacks its closing quote")
}

func checkKey(key string) error {
	switch {
	case strings.TrimSpace(key) == "":
		return errors.New("is empty")
	case len(key) > maxKey:
		return fmt.Errorf("has %d bytes; the limit is %d", len(key), maxKey)
	case strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }):
		return errors.New("has a character that is not printable ASCII")
	}
	return nil
}

var keyEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// formatKey is the inverse of parseKey. It also quotes a key that would not survive bare.
func formatKey(key string, quote bool) (string, error) {
	if err := checkKey(key); err != nil {
		return "", err
	}
	if quote || strings.ContainsAny(key, `",`) || key != strings.TrimSpace(key) {
		return `"` + keyEscaper.Replace(key) + `"`, nil
	}
	return key, nil
}
