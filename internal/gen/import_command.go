package gen

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"go/token"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/importer"
	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/text"
)

const importUsage = `outboxgen import turns another team's events into Go types with typed handlers, and no publishers.

Usage:
  outboxgen import FILE [flags]

FILE is an AsyncAPI 2 or 3 document, a JSON Schema or an Avro schema, in JSON or YAML.
It writes NAME_imported.go in the current folder, and generates that package. Run it again when FILE changes:

  //go:generate go tool outboxgen import payments.yaml --id paymentId

Choosing (each may be repeated):
  --message NAME[,NAME]     import only these messages
  --channel NAME[,NAME]     import only these channels

What the file lacks (each may be repeated):
  --topic [CHANNEL=]TOPIC   the Kafka topic
  --param NAME=VALUE        a parameter in a channel's address
  --type [MESSAGE=]TYPE     the type that the records carry
  --id [MESSAGE=]FIELDS     the fields that make the id of a record that has none, as in order.id,revision
  --name [MESSAGE=]NAME     the Go type's name

Other flags:
  --type-header NAME        the header that has a record's type
  --type-field NAME         the member of the JSON payload that has it
  --any                     import what Go cannot express as any
  --as NAME                 start the files' names with NAME, and not with that of FILE
  --package NAME            the package's name, in an empty folder
  --accept-breaking         as for outboxgen
  -h, --help                print this text

Exit status: 0 on success, 1 on failure (no file is changed), 2 on a wrong call.
`

// maxShown keeps a file that is wrong throughout from filling the terminal.
const maxShown = 200

func importMain(ctx context.Context, dir string, args []string, stdout, stderr io.Writer) int {
	cfg, err := parseImportArgs(args)
	if errors.Is(err, flag.ErrHelp) {
		_, _ = io.WriteString(stdout, importUsage)
		return 0
	}
	// Every line may quote the file.
	say := func(w io.Writer, format string, args ...any) {
		_, _ = fmt.Fprintln(w, text.Printable(text.Storable(fmt.Sprintf(format, args...), 1000)))
	}
	if err != nil {
		say(stderr, "outboxgen: %v; see outboxgen import --help", err)
		return 2
	}
	cfg.Dir = dir
	events, problems, err := Import(ctx, cfg)
	for _, p := range problems[:min(len(problems), maxShown)] {
		if rel, err := filepath.Rel(dir, p.Pos.Filename); err == nil && (filepath.IsLocal(rel) || !filepath.IsAbs(cfg.File)) {
			p.Pos.Filename = rel
		}
		say(stderr, "%s", p)
	}
	if len(problems) > maxShown {
		say(stderr, "outboxgen: and %d more", len(problems)-maxShown)
	}
	if err != nil {
		if !errors.Is(err, ErrProblems) {
			say(stderr, "outboxgen: %v", err)
		}
		return 1
	}
	for _, e := range events {
		codec := ""
		if e.NeedsCodec {
			codec = "; its handler needs the registry's codec"
		}
		say(stdout, "%s: on topic %s, %s%s", e.GoName, e.Topic, e.Takes, codec)
	}
	if slices.ContainsFunc(events, func(e importer.Event) bool { return !e.HasID }) {
		say(stdout, "A record without an id will be a dead letter. Name the fields that make one with --id, or give the inbox an extractor.")
	}
	return 0
}

func parseImportArgs(args []string) (ImportConfig, error) {
	var cfg ImportConfig
	flags := flag.NewFlagSet("outboxgen import", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	list := func(name string, into *[]string) {
		flags.Func(name, "", func(value string) error {
			for item := range strings.SplitSeq(value, ",") {
				if item = strings.TrimSpace(item); item == "" {
					return errors.New("a name is empty")
				}
				*into = append(*into, item)
			}
			return nil
		})
	}
	list("message", &cfg.Messages)
	list("channel", &cfg.Channels)
	cfg.Topics = pairs(flags, "topic", "a Kafka topic", func(_, value string) bool { return wire.CheckTopic(value) == nil })
	cfg.Params = pairs(flags, "param", "NAME=VALUE", func(key, _ string) bool { return key != "" })
	cfg.Types = pairs(flags, "type", "printable ASCII without a quote", func(_, value string) bool { return model.ValidConsumedName(value) })
	cfg.Names = pairs(flags, "name", "an exported Go name", func(_, value string) bool { return importer.ValidName(value) })
	cfg.IDs = pairs(flags, "id", "a list of fields", func(_, _ string) bool { return true })
	flags.StringVar(&cfg.TypeHeader, "type-header", "", "")
	flags.StringVar(&cfg.TypeField, "type-field", "", "")
	flags.StringVar(&cfg.As, "as", "", "")
	flags.StringVar(&cfg.Package, "package", "", "")
	flags.BoolVar(&cfg.Any, "any", false, "")
	flags.BoolVar(&cfg.AcceptBreaking, "accept-breaking", false, "")
	var files []string
	for {
		if err := flags.Parse(args); err != nil {
			return cfg, err
		}
		if flags.NArg() == 0 {
			break
		}
		files, args = append(files, flags.Arg(0)), flags.Args()[1:]
	}
	switch where := cfg.TypeHeader + cfg.TypeField; {
	case len(files) != 1:
		return cfg, errors.New("import takes one file; run it once for each")
	case strings.Contains(files[0], "://"):
		return cfg, errors.New("import fetches nothing; save the file, and give its path")
	case cfg.TypeHeader != "" && cfg.TypeField != "":
		return cfg, errors.New("give one of --type-header and --type-field")
	case where != "" && !model.ValidConsumedName(where):
		return cfg, fmt.Errorf("%q is not printable ASCII without a quote", where)
	case cfg.As != importer.FileWord(cfg.As):
		return cfg, errors.New("--as takes words of a-z and 0-9, with '_' between them")
	case cfg.Package != "" && (!token.IsIdentifier(cfg.Package) || cfg.Package == "_"):
		return cfg, fmt.Errorf("%q cannot be a package's name", cfg.Package)
	}
	cfg.File = files[0]
	return cfg, nil
}

// pairs declares a flag that takes [KEY=]VALUE, once for each key.
func pairs(flags *flag.FlagSet, name, want string, valid func(key, value string) bool) map[string]string {
	values := map[string]string{}
	flags.Func(name, "", func(arg string) error {
		at := strings.LastIndex(arg, "=") // a channel's name may have one
		key, value := arg[:max(at, 0)], arg[at+1:]
		switch {
		case value == "" || !valid(key, value):
			return errors.New("it must be " + want)
		case values[key] != "":
			return errors.New("it is given twice")
		}
		values[key] = value
		return nil
	})
	return values
}
