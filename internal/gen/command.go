package gen

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
)

const usage = `outboxgen turns event declarations into typed publishers and handlers.

Usage:
  outboxgen [--accept-breaking] [packages]   generate
  outboxgen check [packages]                 write nothing; fail on a problem or on stale output
  outboxgen import FILE                      write types for another team's events; see outboxgen import --help
  outboxgen registry check|register          ask a schema registry; see outboxgen registry --help

Packages are patterns such as ./events or ./... and default to the current folder.
Add the tool to your module with:
  go get -tool github.com/postroom/postroom/cmd/outboxgen

Declare an event, then run go generate:

  //go:generate go tool outboxgen

  //outbox:event order.placed topic=orders key=OrderID id=OrderID version=1
  type OrderPlaced struct {
  	OrderID string ` + "`json:\"order_id\"`" + `
  }

Directives:
  //outbox:event NAME topic=T [key=FIELDS] [id=FIELDS] [version=N] [content-type=MEDIA]
                 [schema=avro|json|protobuf|FILE] [key-schema=avro|json|FILE] [record=NAME]
  //outbox:event NAME topic=T consumed [id=FIELDS] [type-header=H | type-field=F] [unhandled=dead]
  //outbox:upgrade                 on a function from one version of an event to the next
  //outbox:schema {JSON Schema}    on a type or field that has its own MarshalJSON
  //outbox:roundtrip              on a type or field that you know to survive JSON, where outboxgen cannot tell
  //outbox:format decimal(12,2)    on a type; also date, uuid, timestamp-millis, enum, open and name=N
  //outbox:api title=T version=V   names the AsyncAPI document; namespace=N is that of derived schemas

It writes three files in each package. Commit them all.
  outbox_gen.go          the code
  outbox_contract.json   the snapshot that later changes are compared with
  outbox_asyncapi.json   an AsyncAPI 3 document
A derived schema is also written to outbox_NAME.vN.avsc or outbox_NAME.vN.schema.json.

Flags:
  --accept-breaking   record changes that break the contract instead of refusing them
  -h, --help          print this text

Exit status: 0 on success, 1 on failure (no file is changed), 2 on a wrong call.
`

// Main runs the command in dir, which is absolute, and returns its exit status.
func Main(ctx context.Context, dir string, args []string, stdout, stderr io.Writer) int {
	if len(args) > 0 && args[0] == "import" {
		return importMain(ctx, dir, args[1:], stdout, stderr)
	}
	if len(args) > 0 && args[0] == "registry" {
		return registryMain(ctx, dir, args[1:], stdout, stderr)
	}
	cfg, err := parseArgs(args)
	if errors.Is(err, flag.ErrHelp) {
		_, _ = io.WriteString(stdout, usage)
		return 0
	}
	if err != nil {
		_, _ = fmt.Fprintf(stderr, "outboxgen: %v; see outboxgen --help\n", err)
		return 2
	}
	cfg.Dir = dir
	problems, err := Run(ctx, cfg)
	return report(stderr, dir, problems, err)
}

// report prints a run's outcome, and returns its exit status.
func report(stderr io.Writer, dir string, problems []diag.Problem, err error) int {
	for _, p := range problems {
		if rel, err := filepath.Rel(dir, p.Pos.Filename); err == nil && filepath.IsLocal(rel) {
			p.Pos.Filename = rel
		}
		_, _ = fmt.Fprintln(stderr, p)
	}
	if err == nil {
		return 0
	}
	if !errors.Is(err, ErrProblems) {
		_, _ = fmt.Fprintln(stderr, "outboxgen:", err)
	}
	return 1
}

func parseArgs(args []string) (Config, error) {
	var cfg Config
	flags := flag.NewFlagSet("outboxgen", flag.ContinueOnError)
	flags.BoolVar(&cfg.AcceptBreaking, "accept-breaking", false, "")
	words, err := parseFlags(flags, args)
	switch {
	case err != nil:
		return cfg, err
	case len(words) > 0 && words[0] == "help":
		return cfg, flag.ErrHelp
	case len(words) > 0 && words[0] == "check":
		cfg.Check, words = true, words[1:]
	}
	if cfg.Check && cfg.AcceptBreaking {
		return cfg, errors.New("check writes nothing, so it cannot take --accept-breaking")
	}
	cfg.Patterns, err = patterns(words)
	return cfg, err
}

// parseFlags takes flags before or after the other arguments, and returns those.
func parseFlags(flags *flag.FlagSet, args []string) (words []string, err error) {
	flags.SetOutput(io.Discard)
	for {
		if err := flags.Parse(args); err != nil || flags.NArg() == 0 {
			return words, err
		}
		words, args = append(words, flags.Arg(0)), flags.Args()[1:]
	}
}

func patterns(words []string) ([]string, error) {
	for _, word := range words {
		switch {
		case filepath.Ext(word) == ".go":
			return nil, fmt.Errorf("%s is a file; name its package, such as . or ./events", word)
		case !strings.ContainsAny(word, `./\`):
			return nil, fmt.Errorf("unknown command %q; the commands are check, import and registry, and a package is written ./%s", word, word)
		}
	}
	if len(words) == 0 {
		return []string{"."}, nil
	}
	return words, nil
}
