package importer

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// A namer gives out the file's package-level names.
type namer struct {
	// outside has the names that the package's other files declare.
	outside map[string]bool
	// prefix sets a type apart from one of those.
	prefix string
	taken  map[string]bool
	// standIn gives the event that took over a struct's fields, and so names its parts.
	standIn map[*goType]*goType
	needed  map[*goType]bool
}

func (n *namer) take(want string) string {
	if want = exported(want); n.outside[want] {
		want = exported(n.prefix + want)
	}
	name := numbered(want, func(name string) bool { return n.taken[name] || n.outside[name] })
	n.taken[name] = true
	return name
}

func numbered(want string, taken func(string) bool) string {
	name := want
	for i := 2; taken(name); i++ {
		name = withNumber(want, i)
	}
	return name
}

func withNumber(name string, n int) string {
	if last := name[len(name)-1]; last >= '0' && last <= '9' {
		name += "_"
	}
	return name + strconv.Itoa(n)
}

// nameAll names types in order of rank: the events, which come first, then what the file names, then the rest.
func (n *namer) nameAll(events, types []*goType) {
	for _, t := range types {
		n.needed[t] = true
	}
	for _, t := range events {
		n.name(t)
	}
	for _, owned := range []bool{false, true} {
		for _, t := range types {
			if t.declared() && (t.label.owner != nil) == owned {
				n.name(t)
			}
		}
	}
	for _, t := range types {
		nameFields(t.fields)
		wanted := distinct(t.values, func(v *enumValue) (string, string) { return t.name + valueWord(v.text), v.text })
		for i, v := range t.values {
			v.name = n.take(wanted[i])
		}
	}
}

// distinct returns the word of each item. Items that share one all get a number, in the order of their texts, so that
// a file that gains the second breaks the uses of the first, and gives its name to no other.
func distinct[T any](items []T, wordAndText func(T) (word, text string)) []string {
	texts := map[string][]string{}
	for _, item := range items {
		word, text := wordAndText(item)
		texts[word] = append(texts[word], text)
	}
	for _, list := range texts {
		slices.Sort(list)
	}
	names := make([]string, len(items))
	for i, item := range items {
		word, text := wordAndText(item)
		if names[i] = word; len(texts[word]) > 1 {
			at, _ := slices.BinarySearch(texts[word], text)
			names[i] = withNumber(word, at+1)
		}
	}
	return names
}

// name returns the name of t. A type that is not declared still has one, for its parts to start with.
func (n *namer) name(t *goType) string {
	if event := n.standIn[t]; event != nil {
		t = event
	}
	if t.name != "" {
		return t.name
	}
	want := t.label.word
	if owner := t.label.owner; owner != nil {
		start := []rune(n.name(owner))
		want = string(start[:min(len(start), 2*maxWord)]) + want
	}
	if t.name = want; n.needed[t] && t.declared() {
		t.name = n.take(cmp.Or(want, "Value"))
	}
	return t.name
}

var signs = strings.NewReplacer("+", " plus ", "-", " minus ", "<", " less ", ">", " greater ", "=", " equal ", "!", " not ", "*", " star ", "/", " slash ")

func valueWord(text string) string {
	word := goName(text)
	if word == "" || text[0] == '-' || strings.ContainsAny(text[len(text)-1:], "+-") {
		word = goName(signs.Replace(text))
	}
	if text == "" {
		return "Empty"
	}
	return cmp.Or(word, "Other")
}

func nameFields(fields []*field) {
	taken := map[string]bool{"MarshalJSON": true, "UnmarshalJSON": true, "Validate": true}
	wanted := distinct(fields, func(f *field) (string, string) {
		return exported(cmp.Or(f.word, valueWord(f.wire))), f.wire + f.when.Encode()
	})
	for i, f := range fields {
		f.name = numbered(wanted[i], func(name string) bool { return taken[name] })
		taken[f.name] = true
	}
}
