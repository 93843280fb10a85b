package cli

import (
	"github.com/spf13/pflag"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/secret"
	"github.com/postroom/postroom/pgio"
)

// DatabaseFlags say which databases to use, and how to log in.
type DatabaseFlags struct {
	Schema string
	// Only is the name of the one entry or outbox to use of several, or empty.
	Only string
	// File lists databases, or is empty.
	File string

	urls                          []string
	passwordFile, passwordCommand string
}

func (d *DatabaseFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&d.urls, "database-url", nil, "PostgreSQL `URL` or key=value pairs; NAME[:SCHEMA]=URL for each of several; else $DATABASE_URL")
	flags.StringVar(&d.File, "database-file", "", "`file` with NAME[:SCHEMA]=URL on each line, read again when it changes")
	flags.StringVar(&d.Only, "database", "", "of several databases, use only the entry or outbox with this `name`")
	flags.StringVar(&d.Schema, "schema", pgschema.Default, "schema of Postroom's tables, or a pattern with *")
	flags.StringVar(&d.passwordFile, "database-password-file", "", "`file` with the password, read for each new connection")
	flags.StringVar(&d.passwordCommand, "database-password-command", "", "shell `command` that prints the password, run for each new connection")
	FromEnv(flags, "database-url", "database-file", "schema", "database-password-file", "database-password-command")
}

// listFlags together give the list. One on the command line stands in for both variables, so that a call reaches only what it names.
var listFlags = []string{"database-url", "database-file"}

// HasDatabases reports whether any database is given.
func (a *App) HasDatabases() bool { return len(a.databaseURLs()) > 0 || a.Database.File != "" }

func (a *App) databaseURLs() []string {
	if url := a.Getenv("DATABASE_URL"); url != "" && len(a.Database.urls) == 0 && a.Database.File == "" {
		return []string{url}
	}
	return a.Database.urls
}

func (d *DatabaseFlags) login() (cfg pgio.Config, _ error) {
	switch {
	case d.passwordFile != "" && d.passwordCommand != "":
		return cfg, Usagef("give --database-password-file or --database-password-command, not both")
	case d.passwordFile != "":
		cfg.Password = secret.File(d.passwordFile)
	case d.passwordCommand != "":
		cfg.Password = secret.Command(d.passwordCommand)
	}
	return cfg, nil
}
