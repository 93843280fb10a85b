package main

import (
	"github.com/jmoiron/sqlx"
	"github.com/spf13/pflag"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/secret"
	"github.com/postroom/postroom/pgio"
)

type databaseFlags struct {
	urls                          []string
	schema, only                  string
	passwordFile, passwordCommand string
}

func (d *databaseFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&d.urls, "database-url", nil, "PostgreSQL `URL` or key=value pairs; NAME[:SCHEMA]=URL for each of several; else $DATABASE_URL")
	flags.StringVar(&d.only, "database", "", "of several databases, use only the one with this `name`")
	flags.StringVar(&d.schema, "schema", pgschema.Default, "schema of Postroom's tables")
	flags.StringVar(&d.passwordFile, "database-password-file", "", "`file` with the password, read for each new connection")
	flags.StringVar(&d.passwordCommand, "database-password-command", "", "shell `command` that prints the password, run for each new connection")
	fromEnv(flags, "database-url", "schema", "database-password-file", "database-password-command")
}

// databaseURLs returns each --database-url given, of which there is at least one.
func (a *app) databaseURLs() ([]string, error) {
	if len(a.database.urls) > 0 {
		return a.database.urls, nil
	}
	if url := a.getenv("DATABASE_URL"); url != "" {
		return []string{url}, nil
	}
	return nil, usagef("no database: give --database-url, or set POSTROOM_DATABASE_URL or DATABASE_URL")
}

// connectorFor applies the password flags to url.
func (a *app) connectorFor(url string) (*pgio.Connector, error) {
	var cfg pgio.Config
	switch d := a.database; {
	case d.passwordFile != "" && d.passwordCommand != "":
		return nil, usagef("give --database-password-file or --database-password-command, not both")
	case d.passwordFile != "":
		cfg.Password = secret.File(d.passwordFile)
	case d.passwordCommand != "":
		cfg.Password = secret.Command(d.passwordCommand)
	}
	if _, err := pgschema.Parse(a.database.schema); err != nil {
		return nil, usageError{err}
	}
	c, err := pgio.NewConnector(url, cfg)
	if err != nil {
		return nil, usageError{err}
	}
	return c, nil
}

// connector is for commands that work on exactly one database.
func (a *app) connector() (*pgio.Connector, error) {
	found, err := a.databases()
	if err != nil {
		return nil, err
	}
	if len(found) > 1 {
		return nil, errSeveral(found, func(d database) string { return d.name })
	}
	a.database.schema = found[0].schema
	return a.connectorFor(found[0].url)
}

// withDatabase calls do with a pool for the one database.
func (a *app) withDatabase(do func(*sqlx.DB) error) error {
	c, err := a.connector()
	if err != nil {
		return err
	}
	db := c.Open()
	defer db.Close()
	return do(db)
}
