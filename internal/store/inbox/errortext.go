package inboxstore

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/postroom/postroom/internal/wire/text"
)

// Stored text is cut at these lengths.
const (
	maxError = 8 << 10
	maxCause = 200
	maxFault = 2000
)

var particulars = regexp.MustCompile(`"(?:[^"\\]|\\.?)*"?|\B'[^']*'?|\S*@\S*|[\w.:-]*\d[\w-]*`)

// Cause returns the first line of an error without what varies from one message to the next:
// quoted values, addresses and words with digits. The code, such as sql:23505, goes in front.
func Cause(code, err string) string {
	line, _, _ := strings.Cut(text.Storable(err[:min(len(err), 4*maxCause)], 4*maxCause), "\n")
	line = particulars.ReplaceAllLiteralString(line, "…")
	line = strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return ' '
		}
		return r
	}, line)
	if code != "" {
		line = "[" + code + "] " + line
	}
	return text.Storable(line, maxCause)
}

// storable returns p with text that the database accepts, and the cause of its error.
func (s step) storable(p Parking) (_ Parking, cause string, err error) {
	p.Error, p.Code = text.Storable(p.Error, maxError), text.Storable(p.Code, 64)
	p.Operation, p.OperationKey = text.Storable(p.Operation, maxError), text.Storable(p.OperationKey, maxError)
	cause = Cause(p.Code, p.Error)
	err = s.fit(&p.Error, &cause, &p.Code, &p.Operation, &p.OperationKey)
	return p, cause, err
}
