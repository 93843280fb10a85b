package gen

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/postroom/postroom/codec/registry"
	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/register"
)

const registryUsage = `outboxgen registry brings the schemas of published events to a schema registry.

Usage:
  outboxgen registry check [flags] [packages]      change nothing; fail if the registry would refuse a schema
  outboxgen registry register [flags] [packages]   check, and then register what is new, older versions first

Both fail on stale output, as outboxgen check does, and are safe to repeat.
Give them the strategies and the prefix that the service's codec has.

Flags:
  --registry-url URL    the registry (POSTROOM_REGISTRY_URL)
  --subjects S          how values' subjects are named: topic (the default), record or topic-record
  --key-subjects S      the same for keys
  --topic-prefix P      what comes before each topic's name, such as staging.
  --dry-run             with register: print what it would register
  -h, --help            print this text

Credentials come from POSTROOM_REGISTRY_USERNAME and POSTROOM_REGISTRY_PASSWORD, or POSTROOM_REGISTRY_TOKEN or _TOKEN_FILE.
POSTROOM_REGISTRY_CA, POSTROOM_REGISTRY_CERT and POSTROOM_REGISTRY_KEY name PEM files.

Exit status: 0 on success, 1 on a refusal or if the registry cannot be asked, 2 on a wrong call.
`

// registryTimeout is longer than the codec's, since no transaction waits here.
const registryTimeout = 30 * time.Second

// A registryCall is one use of outboxgen registry.
type registryCall struct {
	client   *registry.Client
	patterns []string
	// registers is set for the command register.
	registers, dryRun bool
}

func registryMain(ctx context.Context, dir string, args []string, stdout, stderr io.Writer) int {
	call, err := parseRegistryArgs(args)
	if errors.Is(err, flag.ErrHelp) {
		_, _ = io.WriteString(stdout, registryUsage)
		return 0
	}
	if err != nil {
		_, _ = fmt.Fprintf(stderr, "outboxgen: %v; see outboxgen registry --help\n", err)
		return 2
	}
	r := &run{Config: Config{Dir: dir, Patterns: call.patterns, Check: true}}
	if err = r.all(ctx); err == nil {
		err = call.run(ctx, r, stdout)
	}
	return report(stderr, dir, r.problems.Sorted(), err)
}

func (c registryCall) run(ctx context.Context, r *run, stdout io.Writer) error {
	plan, err := register.NewPlan(ctx, c.client, r.packages, &r.problems)
	if err != nil {
		return err
	}
	err = plan.Check(ctx)
	switch {
	case err != nil || r.problems.Errors() > 0:
	case !c.registers:
		plan.Print(stdout, "can register")
	case c.dryRun:
		plan.Print(stdout, "would register")
	default:
		err = plan.Register(ctx, stdout)
	}
	if err == nil && r.problems.Errors() > 0 {
		return ErrProblems
	}
	return err
}

func parseRegistryArgs(args []string) (call registryCall, err error) {
	cfg := registry.ConfigFromEnv(os.Getenv)
	cfg.Timeout = registryTimeout
	flags := flag.NewFlagSet("outboxgen registry", flag.ContinueOnError)
	flags.StringVar(&cfg.URL, "registry-url", cfg.URL, "")
	flags.StringVar(&cfg.TopicPrefix, "topic-prefix", cfg.TopicPrefix, "")
	flags.BoolVar(&call.dryRun, "dry-run", false, "")
	for name, strategy := range map[string]*registry.Strategy{"subjects": &cfg.Subjects, "key-subjects": &cfg.KeySubjects} {
		flags.Func(name, "", func(value string) (err error) {
			*strategy, err = registry.ParseStrategy(value)
			return err
		})
	}
	words, err := parseFlags(flags, args)
	if err != nil {
		return call, err
	}
	commands := []string{"check", "register"}
	switch {
	case len(words) == 0:
		return call, errors.New("registry needs a command; use check or register")
	case words[0] == "help":
		return call, flag.ErrHelp
	case !slices.Contains(commands, words[0]):
		return call, fmt.Errorf("unknown command %q%s", words[0], diag.Hint(words[0], commands))
	case cfg.URL == "":
		return call, errors.New("no registry is given; pass --registry-url or set POSTROOM_REGISTRY_URL")
	}
	if call.patterns, err = patterns(words[1:]); err != nil {
		return call, err
	}
	call.registers = words[0] == "register"
	call.client, err = registry.New(cfg)
	return call, err
}
