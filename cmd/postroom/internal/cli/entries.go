package cli

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/pgio"
)

// An Entry of the list is URL, NAME=URL or NAME:SCHEMA=URL, where SCHEMA may be a pattern.
type Entry struct {
	Name, Schema string
	// DB is the same for all entries with one URL, and so is Direct, which may be nil.
	DB, Direct *pgio.Connector

	url, direct string
	// source is the flag that gave it, or its file and line.
	source string
	// picked means that --database has named one schema of the entry's pattern.
	picked bool
	// wrong is why it could not be read.
	wrong error
}

// No error about an entry quotes more of it than its name, since any other part of a malformed one may be a piece of a password.
func (e Entry) refused(err error) error {
	if e.Name == "" {
		return fmt.Errorf("%s: %w", e.source, err)
	}
	return fmt.Errorf("%s: entry %s: %w", e.source, e.Name, err)
}

var (
	// What follows the name must have a scheme, or it could not be told from key=value pairs.
	namedURL  = regexp.MustCompile(`(?s)^([\w.-]+)(?::([^=:/@\s]+))?=(["']?[\w+:]+://.*)$`)
	bareURL   = regexp.MustCompile(`^["']?[\w+:]+://`)
	entryName = regexp.MustCompile(`^([\w.-]+)\s*(?::[^=/@]*)?=`)
	// namedPairs is a name before key=value pairs.
	namedPairs = regexp.MustCompile(`^[\w.-]+(?::[^=:/@\s]+)?=["']?(host|hostaddr|port|dbname|user|service)=`)
	inPassword = regexp.MustCompile(`://[^@/]*:[^@/]*$|password=[^&]*$`)
	secondURL  = regexp.MustCompile(`(?i)://\S*=["']?(jdbc:)?postgres[\w+]*://`)

	errSpace  = errors.New("what follows its URL is no entry; write a space in a URL as %20")
	errForm   = errors.New("write NAME=postgresql://... or NAME:SCHEMA=postgresql://...; a name has letters, digits, _, . or -")
	errJoined = errors.New("a second URL runs into its own; put each entry on its own line, or white space between them")
)

// parseEntry reads one word of a list.
func parseEntry(word, schema, source string) Entry {
	e := Entry{Schema: schema, url: word, source: source}
	if m := namedURL.FindStringSubmatch(word); m != nil {
		e.Name, e.Schema, e.url = m[1], cmp.Or(m[2], schema), m[3]
	} else if !bareURL.MatchString(word) {
		if m := entryName.FindStringSubmatch(word); m != nil {
			e.Name = m[1]
		}
		e.wrong = errForm
	}
	if e.wrong == nil && secondURL.MatchString(e.url) { // it could pass for a parameter's value, and its database would be left out
		e.wrong = errJoined
	}
	return e
}

// parseValues reads a flag's values. One variable can hold several entries, separated by white space, if each has a name.
func parseValues(values []string, schema, flag string) (found []Entry) {
	for _, value := range values {
		words := strings.Fields(value)
		switch {
		case holdsSeveral(words):
			for i, word := range words {
				if e := parseEntry(word, schema, flag); e.wrong != nil && i > 0 && mayEndPassword(words[i-1], words[i:]) {
					found[len(found)-1].wrong = errSpace // what looks like its name may be a piece of that one's password
				} else {
					found = append(found, e)
				}
			}
		case namedURL.MatchString(strings.TrimSpace(value)), namedPairs.MatchString(strings.TrimSpace(value)):
			found = append(found, parseEntry(strings.TrimSpace(value), schema, flag))
		default:
			found = append(found, Entry{Schema: schema, url: value, source: flag})
		}
	}
	return found
}

// mayEndPassword reports whether the words up to the next URL may be the rest of a password that url begins.
func mayEndPassword(url string, rest []string) bool {
	if next := slices.IndexFunc(rest, func(word string) bool { return strings.Contains(word, "://") }); next >= 0 {
		rest = rest[:next]
	}
	return inPassword.MatchString(url) || strings.Contains(url, "://") && strings.Contains(strings.Join(rest, ""), "@")
}

// holdsSeveral tells a list from key=value pairs, and from one URL with a space in it.
func holdsSeveral(words []string) bool {
	if len(words) < 2 {
		return false
	}
	if slices.ContainsFunc(words[1:], namedURL.MatchString) {
		return !strings.Contains(strings.Join(words, ""), "='") || namedURL.MatchString(words[0])
	}
	return namedURL.MatchString(words[0]) && slices.ContainsFunc(words[1:], func(word string) bool {
		return strings.Contains(word, "://") || entryName.MatchString(word) && !strings.Contains(words[0], "?") && !strings.Contains(word, "@")
	})
}

var (
	lineBreak = regexp.MustCompile(`\r\n|\r|\n`)
	comment   = regexp.MustCompile(`(^|\s)#.*`)
	spacedOut = regexp.MustCompile(`^([\w.:*-]+)\s*=\s*`)
)

// parseFile reads one entry from each line, which may end in direct=URL.
func parseFile(content, path, schema string) (found []Entry) {
	for i, line := range lineBreak.Split(content, -1) {
		line = strings.TrimSpace(comment.ReplaceAllString(line, ""))
		words := strings.Fields(spacedOut.ReplaceAllString(line, "$1="))
		if len(words) == 0 {
			continue
		}
		e := parseEntry(words[0], schema, fmt.Sprintf("%s:%d", path, i+1))
		if m := entryName.FindStringSubmatch(line); m != nil && e.wrong != nil {
			e.Name = m[1]
		}
		if direct, ok := strings.CutPrefix(words[len(words)-1], "direct="); ok && len(words) == 2 && bareURL.MatchString(direct) {
			e.direct = direct
		} else if len(words) > 1 && e.wrong == nil {
			e.wrong = errors.New("only direct=URL may follow the URL; put each entry on its own line, and write a space in a URL as %20")
		}
		found = append(found, e)
	}
	return found
}

func checkSchema(schema string) error {
	if pgschema.IsPattern(schema) {
		return pgschema.CheckPattern(schema)
	}
	_, err := pgschema.Parse(schema)
	return err
}

// checkEntries refuses the first entry that is wrong. It does not look into URLs.
func checkEntries(entries []Entry) error {
	byName := map[string]Entry{}
	for _, e := range entries {
		switch first, twice := byName[e.Name]; {
		case e.wrong != nil:
			return e.refused(e.wrong)
		case e.Name == "" && len(entries) > 1:
			return e.refused(errors.New("give each of several databases a name, as NAME=URL"))
		case twice:
			return e.refused(fmt.Errorf("two databases are named %s; the other is from %s", e.Name, first.source))
		case checkSchema(e.Schema) != nil:
			return e.refused(errors.New("a schema name has 1 to 63 letters, digits, _ or -, and a pattern also *; it starts with neither a digit, - nor pg_"))
		}
		byName[e.Name] = e
	}
	for _, e := range entries {
		if dot := strings.LastIndexByte(e.Name, '.'); dot > 0 {
			if other := byName[e.Name[:dot]]; pgschema.IsPattern(other.Schema) && pgschema.Match(other.Schema, e.Name[dot+1:]) {
				return e.refused(fmt.Errorf("the pattern of %s can give the same name; rename one", other.Name))
			}
		}
	}
	return nil
}

// pick returns the entry of this name, or else the one outbox that has it.
func pick(entries []Entry, name string) ([]Entry, error) {
	if i := slices.IndexFunc(entries, func(e Entry) bool { return e.Name == name }); i >= 0 {
		return entries[i : i+1], nil
	}
	var names []string
	for _, e := range entries {
		names = append(names, cmp.Or(e.Name, "one without a name"))
		// A printed command has the outbox's own --schema, which may stand in for a pattern given by that flag.
		if schema, ok := strings.CutPrefix(name, e.Name+"."); (ok || e.Name == "") && pgschema.Match(e.Schema, schema) {
			e.Name, e.Schema, e.picked = name, schema, pgschema.IsPattern(e.Schema)
			return []Entry{e}, nil
		}
	}
	return nil, fmt.Errorf("no --database-url is named %q, nor is an entry of --database-file, and no pattern gives that name; there are %s", name, text.Some(names))
}

// Several reports whether the entries may be more than one outbox.
func Several(entries []Entry) bool {
	return len(entries) > 1 || pgschema.IsPattern(entries[0].Schema)
}

// errSeveral is for a command that must not guess which outbox is meant.
func errSeveral(entries []Entry) error {
	var choices []string
	for _, e := range entries[:min(len(entries), 3)] {
		if pgschema.IsPattern(e.Schema) {
			e.Name = strings.TrimPrefix(e.Name+".SCHEMA", ".")
		}
		choices = append(choices, "--database "+e.Name)
	}
	if len(entries) > len(choices) {
		choices = append(choices, fmt.Sprintf("another of the %d entries", len(entries)))
	}
	return Usagef("this command works on one database; pick it with %s", strings.Join(choices, " or "))
}
