package cli

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/kafkaio"
)

// A database is one --database-url: URL, NAME=URL or NAME:SCHEMA=URL.
type database struct{ name, schema, url string }

// What follows the name must have a scheme, or it could not be told from key=value pairs.
var namedURL = regexp.MustCompile(`(?s)^([\w.-]+)(?::([\w-]+))?=([\w+:]+://.*)$`)

func parseDatabases(values []string, schema string) (found []database) {
	for _, value := range values {
		// One variable can hold several, separated by white space, if each has a name.
		urls := strings.Fields(value)
		if len(urls) == 0 || slices.ContainsFunc(urls, func(url string) bool { return !namedURL.MatchString(url) }) {
			urls = []string{value}
		}
		for _, url := range urls {
			d := database{schema: schema, url: url}
			if m := namedURL.FindStringSubmatch(url); m != nil {
				if d.name, d.url = m[1], m[3]; m[2] != "" {
					d.schema = m[2]
				}
			}
			found = append(found, d)
		}
	}
	return found
}

// databases returns those given, or the one of them that --database picks.
func (a *App) databases() ([]database, error) {
	urls, err := a.databaseURLs()
	if err != nil {
		return nil, err
	}
	found := parseDatabases(urls, a.Database.Schema)
	var names []string
	for _, d := range found {
		switch {
		case d.name == "" && len(found) > 1:
			return nil, Usagef("give each of several databases a name, as --database-url NAME=postgresql://...")
		case slices.Contains(names, d.name):
			return nil, Usagef("two databases are named %s", d.name)
		}
		names = append(names, d.name)
	}
	if only := a.Database.Only; only != "" {
		i := slices.Index(names, only)
		if i < 0 {
			return nil, Usagef("no --database-url is named %q; the names are %q", only, names)
		}
		return found[i : i+1], nil
	}
	return found, nil
}

// Admins returns an Admin for each database. kafka may be nil.
func (a *App) Admins(kafka *kafkaio.Client) (admins []*admin.Admin, closeAll func(), err error) {
	databases, err := a.databases()
	if err != nil {
		return nil, nil, err
	}
	var closers []func() error
	closeAll = func() {
		for _, closePool := range closers {
			_ = closePool()
		}
	}
	for _, d := range databases {
		connector, err := a.connectorFor(d.url)
		if err != nil {
			closeAll()
			return nil, nil, err
		}
		db := connector.Open()
		closers = append(closers, db.Close)
		one, err := admin.New(db, admin.Config{Name: d.name, Schema: d.schema, Kafka: kafka})
		if err != nil {
			closeAll()
			return nil, nil, usageError{err}
		}
		admins = append(admins, one)
	}
	return admins, closeAll, nil
}

// WithAdmins calls do with every database. k may be nil.
func (a *App) WithAdmins(k *KafkaFlags, do func([]*admin.Admin) error) (err error) {
	var kafka *kafkaio.Client
	if k != nil {
		if kafka, err = k.OptionalClient(); err != nil {
			return err
		}
	}
	admins, closeAll, err := a.Admins(kafka)
	if err != nil {
		return err
	}
	defer closeAll()
	if err = do(admins); errors.Is(err, admin.ErrInvalid) {
		return usageError{err}
	}
	return err
}

// WithAdmin is for commands that must not guess which of several databases is meant.
func (a *App) WithAdmin(k *KafkaFlags, do func(*admin.Admin) error) error {
	return a.WithAdmins(k, func(admins []*admin.Admin) error {
		if len(admins) > 1 {
			return errSeveral(admins, (*admin.Admin).Name)
		}
		return Explained(admins[0], do(admins[0]), "")
	})
}

func errSeveral[T any](databases []T, name func(T) string) error {
	names := make([]string, len(databases))
	for i, d := range databases {
		names[i] = name(d)
	}
	return Usagef("this command works on one database; pick it with --database %s", strings.Join(names, " or --database "))
}
