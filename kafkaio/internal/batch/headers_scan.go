package batch

import "bytes"

// scanPlainObject is a shortcut for [decodeObject] that allocates nothing. It reads only objects whose
// strings have no escapes. It reports false for anything else, and if add fails.
func scanPlainObject(object []byte, add func(name, value []byte) error) bool {
	rest := object
	for opener := byte('{'); ; opener = ',' {
		name, afterName, ok := cutString(rest, opener)
		if !ok {
			return opener == ',' && string(trimBlank(rest)) == "}" || string(object) == "{}"
		}
		value, afterValue, ok := cutString(afterName, ':')
		if !ok || add(name, value) != nil {
			return false
		}
		rest = afterValue
	}
}

// cutString reads a punctuation mark and then a string without escapes.
func cutString(s []byte, mark byte) (value, rest []byte, ok bool) {
	if s = trimBlank(s); len(s) == 0 || s[0] != mark {
		return nil, nil, false
	}
	if s = trimBlank(s[1:]); len(s) == 0 || s[0] != '"' {
		return nil, nil, false
	}
	value, rest, ok = bytes.Cut(s[1:], []byte{'"'})
	return value, rest, ok && bytes.IndexByte(value, '\\') < 0
}

func trimBlank(s []byte) []byte {
	for len(s) > 0 && (s[0] == ' ' || s[0] == '\n' || s[0] == '\t' || s[0] == '\r') {
		s = s[1:]
	}
	return s
}
