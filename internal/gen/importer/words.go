package importer

import (
	"go/token"
	"slices"
	"strings"
	"unicode"

	"github.com/postroom/postroom/internal/wire/text"
)

var initialisms = strings.Fields(`ACL API ASCII BIC CPU CSS CSV DB DNS EAN EOF GUID HTML HTTP HTTPS IBAN ID IP ISBN ISO JSON JWT MAC OS PDF RAM RPC
	SKU SLA SMS SMTP SQL SSH SSL TCP TLS TTL UDP UI UID URI URL URN UTC UTF8 UUID VAT VM XML`)

// maxWord keeps the names of deeply nested types within reason.
const maxWord = 80

// words splits at all but letters and digits, and where the case changes: "HTTPStatus_code" has three.
func words(s string) []string {
	var all []string
	for part := range strings.FieldsFuncSeq(s, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		runes, start := []rune(part), 0
		for i := 1; i < len(runes); i++ {
			lowerNext := i+1 < len(runes) && unicode.IsLower(runes[i+1])
			plural := lowerNext && runes[i+1] == 's' && (i+2 == len(runes) || !unicode.IsLower(runes[i+2])) // as in "userIDs"
			if unicode.IsUpper(runes[i]) && (!unicode.IsUpper(runes[i-1]) || lowerNext && !plural) {
				all, start = append(all, string(runes[start:i])), i
			}
		}
		all = append(all, string(runes[start:]))
	}
	return all
}

// goName writes s as a part of a Go name. It may be empty, or start with a digit.
func goName(s string) string {
	var name []rune
	for _, word := range words(s) {
		upper := strings.ToUpper(word)
		switch singular := strings.TrimSuffix(upper, "S"); {
		case slices.Contains(initialisms, upper):
			word = upper
		case slices.Contains(initialisms, singular):
			word = singular + "s"
		default:
			runes := []rune(strings.ToLower(word))
			word = string(unicode.ToUpper(runes[0])) + string(runes[1:])
		}
		name = append(name, []rune(word)...)
	}
	// A change of case can add a combining mark.
	name = slices.DeleteFunc(name, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return string(name[:min(len(name), maxWord)])
}

func exported(name string) string {
	if !token.IsExported(name) {
		return "X" + name
	}
	return name
}

// itemLabel names an array's element: a Line of Lines.
func itemLabel(l label) label {
	word := l.word
	ends := func(suffixes ...string) bool {
		return slices.ContainsFunc(suffixes, func(s string) bool { return strings.HasSuffix(word, s) && len(word) > len(s) })
	}
	switch {
	case ends("ies"):
		word = word[:len(word)-3] + "y"
	case ends("sses", "shes", "ches", "xes", "tuses"):
		word = word[:len(word)-2]
	case ends("s") && !ends("ss", "us", "is"):
		word = word[:len(word)-1]
	default:
		word += "Item"
	}
	return label{l.owner, word}
}

// clip shortens a file's text for a comment or a hint.
func clip(s string) string { return text.Storable(s, 100) }
