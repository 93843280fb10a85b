package cli

import (
	"fmt"
	"slices"

	"github.com/jmoiron/sqlx"
	"github.com/spf13/pflag"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/secret"
	"github.com/postroom/postroom/pgio"
)

// DatabaseFlags say which databases to use, and how to log in.
type DatabaseFlags struct {
	Schema string
	// Only is the name of the one database to use of several, or empty.
	Only string

	urls                          []string
	passwordFile, passwordCommand string
}

func (d *DatabaseFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&d.urls, "database-url", nil, "PostgreSQL `URL` or key=value pairs; NAME[:SCHEMA]=URL for each of several; else $DATABASE_URL")
	flags.StringVar(&d.Only, "database", "", "of several databases, use only the one with this `name`")
	flags.StringVar(&d.Schema, "schema", pgschema.Default, "schema of Postroom's tables")
	flags.StringVar(&d.passwordFile, "database-password-file", "", "`file` with the password, read for each new connection")
	flags.StringVar(&d.passwordCommand, "database-password-command", "", "shell `command` that prints the password, run for each new connection")
	FromEnv(flags, "database-url", "schema", "database-password-file", "database-password-command")
}

// databaseURLs returns each --database-url given, of which there is at least one.
func (a *App) databaseURLs() ([]string, error) {
	if len(a.Database.urls) > 0 {
		return a.Database.urls, nil
	}
	if url := a.Getenv("DATABASE_URL"); url != "" {
		return []string{url}, nil
	}
	return nil, Usagef("no database: give --database-url, or set POSTROOM_DATABASE_URL or DATABASE_URL")
}

// connectorFor applies the password flags to url.
func (a *App) connectorFor(url string) (*pgio.Connector, error) {
	var cfg pgio.Config
	switch d := a.Database; {
	case d.passwordFile != "" && d.passwordCommand != "":
		return nil, Usagef("give --database-password-file or --database-password-command, not both")
	case d.passwordFile != "":
		cfg.Password = secret.File(d.passwordFile)
	case d.passwordCommand != "":
		cfg.Password = secret.Command(d.passwordCommand)
	}
	if _, err := pgschema.Parse(a.Database.Schema); err != nil {
		return nil, usageError{err}
	}
	c, err := pgio.NewConnector(url, cfg)
	if err != nil {
		return nil, usageError{err}
	}
	return c, nil
}

// Connector is for commands that work on exactly one database.
func (a *App) Connector() (*pgio.Connector, error) {
	found, err := a.databases()
	if err != nil {
		return nil, err
	}
	if len(found) > 1 {
		return nil, errSeveral(found, func(d database) string { return d.name })
	}
	a.Database.Schema = found[0].schema
	return a.connectorFor(found[0].url)
}

// DirectConnector picks, of the values of --direct-database-url, the one for [App.Connector]'s database. It may be nil.
func (a *App) DirectConnector(values []string) (*pgio.Connector, error) {
	chosen, err := a.databases()
	if err != nil {
		return nil, err
	}
	urls, _ := a.databaseURLs() // it has just worked
	var url string
	for _, d := range parseDatabases(values, "") {
		switch {
		case d.name != "" && !slices.ContainsFunc(parseDatabases(urls, ""), func(known database) bool { return known.name == d.name }):
			return nil, Usagef("--direct-database-url names %q, but no --database-url does", d.name)
		case d.name != "" && d.name != chosen[0].name:
		case url != "":
			return nil, Usagef("give one --direct-database-url for a database; name each of several, as NAME=postgresql://...")
		default:
			url = d.url
		}
	}
	if url == "" {
		return nil, nil
	}
	c, err := a.connectorFor(url)
	if err != nil {
		return nil, fmt.Errorf("--direct-database-url: %w", err)
	}
	return c, nil
}

// WithDatabase calls do with a pool for the one database.
func (a *App) WithDatabase(do func(*sqlx.DB) error) error {
	c, err := a.Connector()
	if err != nil {
		return err
	}
	db := c.Open()
	defer db.Close()
	return do(db)
}
