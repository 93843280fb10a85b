package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/wire/textfile"
	"github.com/postroom/postroom/pgio"
)

// Bounds on a list.
const maxEntries, maxFileBytes = 20_000, 16 << 20

// A List is the entries that the flags and the file give, or the one that --database picks.
type List struct {
	// Entries are those at the start. There is at least one.
	Entries []Entry

	flags        DatabaseFlags
	login        pgio.Config
	log          *slog.Logger
	registry     admin.Registry
	given        []Entry
	directs      []Entry
	connectors   map[string]*pgio.Connector // by URL
	content      string                     // of the file, as in use
	namesInForce map[string]bool
}

// List reads and checks the list. directURLs are the values of --direct-database-url. It does not connect.
func (a *App) List(directURLs ...string) (_ *List, err error) {
	if !a.HasDatabases() {
		return nil, Usagef("no database: give --database-url or --database-file, or set POSTROOM_DATABASE_URL or DATABASE_URL")
	}
	if err := checkSchema(a.Database.Schema); err != nil {
		return nil, usageError{err}
	}
	l := &List{
		flags: a.Database, log: a.Log, registry: a.registry,
		given:   parseValues(a.databaseURLs(), a.Database.Schema, "--database-url"),
		directs: parseValues(directURLs, "", "--direct-database-url"),
	}
	if l.login, err = a.Database.login(); err != nil {
		return nil, err
	}
	content, err := l.read()
	if err == nil {
		err = l.load(content, func(entries []Entry) error { l.Entries = entries; return nil })
	}
	if err != nil {
		return nil, usageError{err}
	}
	return l, nil
}

// Fixed reports whether the list is one outbox, and stays so.
func (l *List) Fixed() bool { return l.flags.File == "" && !Several(l.Entries) }

func (l *List) read() (string, error) {
	if l.flags.File == "" {
		return "", nil
	}
	content, err := textfile.Read(l.flags.File, maxFileBytes)
	if err != nil {
		return "", fmt.Errorf("--database-file: %w", err)
	}
	return string(content), nil
}

// load gives apply the entries, with content as the file's. If anything fails, the list stays as it was.
func (l *List) load(content string, apply func([]Entry) error) error {
	inFile := parseFile(content, l.flags.File, l.flags.Schema)
	entries := slices.Concat(l.given, inFile)
	switch {
	case l.flags.File != "" && len(inFile) == 0:
		return fmt.Errorf("%s has no entry; write NAME=postgresql://... on each line", l.flags.File)
	case len(entries) > maxEntries:
		return fmt.Errorf("the list has %d entries, and may have %d; use patterns, or split it", len(entries), maxEntries)
	}
	if err := checkEntries(entries); err != nil {
		return err
	}
	connectors, err := l.connect(entries)
	if err != nil {
		return err
	}
	if l.flags.Only != "" {
		if entries, err = pick(entries, l.flags.Only); err != nil {
			return err
		}
	}
	if err := apply(entries); err != nil {
		return err
	}
	l.content, l.connectors, l.namesInForce = content, connectors, namesOf(inFile)
	return nil
}

func namesOf(entries []Entry) map[string]bool {
	names := map[string]bool{}
	for _, e := range entries {
		names[e.Name] = true
	}
	return names
}

// connect gives each entry its connectors, and keeps those of URLs that were in the list before.
func (l *List) connect(entries []Entry) (map[string]*pgio.Connector, error) {
	connectors := map[string]*pgio.Connector{}
	connector := func(url string) (c *pgio.Connector, err error) {
		if c = connectors[url]; c == nil {
			c = l.connectors[url]
		}
		if c == nil {
			c, err = pgio.NewConnector(url, l.login)
		}
		connectors[url] = c
		return c, err
	}
	directs := map[string]*pgio.Connector{} // by the database's own URL
	setDirect := func(of Entry, url string) error {
		c, err := connector(url)
		if earlier := directs[of.url]; err == nil && earlier != nil && earlier != c {
			err = errors.New("its database has another direct address already; give one")
		}
		directs[of.url] = c
		return err
	}
	for i, e := range entries {
		var err error
		if entries[i].DB, err = connector(e.url); err != nil {
			return nil, e.refused(err)
		}
		if e.direct != "" {
			if err := setDirect(e, e.direct); err != nil {
				return nil, e.refused(fmt.Errorf("direct: %w", err))
			}
		}
	}
	if err := l.eachDirect(entries, setDirect); err != nil {
		return nil, err
	}
	for i, e := range entries {
		entries[i].Direct = directs[e.url]
	}
	return connectors, nil
}

// eachDirect calls set with each --direct-database-url and the entry that it is for.
func (l *List) eachDirect(entries []Entry, set func(of Entry, url string) error) error {
	taken := map[string]bool{}
	for _, d := range l.directs {
		candidates, err := entries, d.wrong
		if name := d.Name; err == nil && name+l.flags.Only != "" {
			if name == "" {
				name = l.flags.Only
			}
			candidates, err = pick(entries, name)
			if err != nil && l.connectors != nil {
				continue // its entry has left the file since the start
			} else if err != nil {
				return fmt.Errorf("--direct-database-url names %q, but no --database-url does, nor the file", name)
			}
		}
		if err != nil {
			return d.refused(err)
		}
		of := candidates[0]
		if taken[of.Name] || slices.ContainsFunc(candidates, func(e Entry) bool { return e.url != of.url }) {
			return errors.New("give one --direct-database-url for a database; name each of several, as NAME=URL")
		}
		taken[of.Name] = true
		if err := set(of, d.url); err != nil {
			return d.refused(err)
		}
	}
	return nil
}
