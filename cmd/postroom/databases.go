package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/kafkaio"
)

// A database is one --database-url: URL, NAME=URL or NAME:SCHEMA=URL.
type database struct{ name, schema, url string }

// What follows the name must have a scheme, or it could not be told from key=value pairs.
var namedURL = regexp.MustCompile(`(?s)^([\w.-]+)(?::([\w-]+))?=([\w+:]+://.*)$`)

func parseDatabases(values []string, schema string) (found []database) {
	for _, value := range values {
		// One variable can hold several, apart by white space, if each has a name.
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
func (a *app) databases() ([]database, error) {
	urls, err := a.databaseURLs()
	if err != nil {
		return nil, err
	}
	found := parseDatabases(urls, a.database.schema)
	var names []string
	for _, d := range found {
		switch {
		case d.name == "" && len(found) > 1:
			return nil, usagef("give each of several databases a name, as --database-url NAME=postgresql://...")
		case slices.Contains(names, d.name):
			return nil, usagef("two databases are named %s", d.name)
		}
		names = append(names, d.name)
	}
	if only := a.database.only; only != "" {
		i := slices.Index(names, only)
		if i < 0 {
			return nil, usagef("no --database-url is named %q; the names are %q", only, names)
		}
		return found[i : i+1], nil
	}
	return found, nil
}

// admins returns an Admin for each database. kafka may be nil.
func (a *app) admins(kafka *kafkaio.Client) (admins []*admin.Admin, closeAll func(), err error) {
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

// withAdmins calls do with every database. k may be nil.
func (a *app) withAdmins(k *kafkaFlags, do func([]*admin.Admin) error) (err error) {
	var kafka *kafkaio.Client
	if k != nil {
		if kafka, err = k.optionalClient(); err != nil {
			return err
		}
	}
	admins, closeAll, err := a.admins(kafka)
	if err != nil {
		return err
	}
	defer closeAll()
	if err = do(admins); errors.Is(err, admin.ErrInvalid) {
		return usageError{err}
	}
	return err
}

// withAdmin is for commands that must not guess which of several databases is meant.
func (a *app) withAdmin(k *kafkaFlags, do func(*admin.Admin) error) error {
	return a.withAdmins(k, func(admins []*admin.Admin) error {
		if len(admins) > 1 {
			return errSeveral(admins, (*admin.Admin).Name)
		}
		return do(admins[0])
	})
}

func errSeveral[T any](databases []T, name func(T) string) error {
	names := make([]string, len(databases))
	for i, d := range databases {
		names[i] = name(d)
	}
	return usagef("this command works on one database; pick it with --database %s", strings.Join(names, " or --database "))
}

// answers is the JSON of a command that asks every database.
type answers[T any] struct {
	Databases []T             `json:"databases"`
	Errors    []databaseError `json:"errors"`

	names []string // of Databases, or empty strings if only one was asked
	err   error
}

type databaseError struct {
	Database string `json:"database"`
	Error    string `json:"error"`
}

// askAll asks the databases side by side. One that fails does not hide the others.
func askAll[T any](admins []*admin.Admin, ask func(*admin.Admin) (T, error)) answers[T] {
	values, errs := make([]T, len(admins)), make([]error, len(admins))
	var asking sync.WaitGroup
	for i, one := range admins {
		asking.Go(func() { values[i], errs[i] = ask(one) })
	}
	asking.Wait()
	all := answers[T]{Databases: []T{}, Errors: []databaseError{}}
	for i, one := range admins {
		name := ""
		if len(admins) > 1 {
			name = one.Name()
		}
		switch {
		case errors.Is(errs[i], admin.ErrInvalid):
			return answers[T]{err: errs[i]}
		case errs[i] == nil:
			all.Databases, all.names = append(all.Databases, values[i]), append(all.names, name)
			continue
		}
		all.Errors = append(all.Errors, databaseError{one.Name(), errs[i].Error()})
		if name != "" {
			errs[i] = fmt.Errorf("%s: %w", name, errs[i])
		}
	}
	all.err = errors.Join(errs...)
	return all
}

// print writes the answers as JSON or by show, and returns the databases' errors.
func (all answers[T]) print(a *app, asJSON bool, show func(*page, T)) error {
	if all.Databases == nil {
		return all.err
	}
	if asJSON {
		return errors.Join(a.printJSON(all), all.err)
	}
	return errors.Join(all.page(show).writeTo(a.stdout), all.err)
}

func (all answers[T]) page(show func(*page, T)) *page {
	p := &page{}
	for i, v := range all.Databases {
		if p.database = all.names[i]; p.database != "" {
			p.gap()
			p.line("== %s ==", p.database)
		}
		show(p, v)
	}
	return p
}
