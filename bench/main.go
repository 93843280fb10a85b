// Bench measures Postroom beside its peers, on servers that it starts. See docs/performance.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/postroom/postroom/bench/internal/report"
	"github.com/postroom/postroom/internal/testing/stack"
)

type options struct {
	runs                       int
	short, json, writeDocs     bool
	docs, save, load, profiles string
	only, where                choice
	turn                       time.Duration
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

const defaultDocs = "../docs/performance.md"

func run(ctx context.Context, args []string) error {
	if len(args) > 0 && args[0] == childCommand {
		return runChild(ctx, args[1:])
	}
	var o options
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.IntVar(&o.runs, "runs", 1, "run each suite this many times, and report medians")
	flags.BoolVar(&o.short, "short", false, "measure very little, only to see that everything works")
	flags.BoolVar(&o.json, "json", false, "print JSON at the end; the tables then go to standard error")
	flags.BoolVar(&o.writeDocs, "write-docs", false, "merge each finished suite into the page, its chart and the README")
	flags.StringVar(&o.docs, "docs", defaultDocs, "the `page` for --write-docs")
	flags.StringVar(&o.save, "save", "", "merge each finished suite into this JSON `file`")
	flags.StringVar(&o.load, "load", "", "measure nothing, and take the results from this JSON `file`")
	flags.StringVar(&o.profiles, "profile", "", "save CPU profiles of Postroom's relay and inbox in this `folder`")
	flags.DurationVar(&o.turn, "turn", 0, "time each consumer for this long in a run, instead of "+fullScale.turn.String())
	o.only.flag(flags, "only", "the contenders", "loop", "pgio", "pgx", "shared", "shared-pgx", "batch", "parked", "unguarded", "released")
	o.where.flag(flags, "where", "in the settings", "direct", "pooled", "delayed", "delayed-pooled", "fsync", "handler")
	flags.Usage = func() {
		fmt.Fprintf(os.Stderr, "Usage: go run -C bench . [flags] [suite ...]\n\nSuites, all by default:\n%s\nFlags:\n", suiteList())
		flags.PrintDefaults()
	}
	_ = flags.Parse(args) // exits on an error
	chosen, err := chooseSuites(flags.Args())
	switch {
	case err != nil:
		return err
	case o.runs < 1:
		return errors.New("--runs must be 1 or more")
	case o.writeDocs && o.docs == defaultDocs && (o.short || o.profiles != "" || len(o.only)+len(o.where) > 0):
		return errors.New("figures taken with --short, --profile, --only or --where are not for publishing; give --docs a copy of the page")
	}

	var all []report.Result
	publish := func(result report.Result) error {
		all = append(all, result)
		return o.publish(result)
	}
	if o.load != "" {
		err = replay(o.load, chosen, publish)
	} else {
		err = o.measure(ctx, chosen, publish)
	}
	if len(all) > 0 {
		fmt.Fprintln(o.tables(), report.Tally(all))
	}
	if o.json {
		err = errors.Join(err, report.WriteJSON(os.Stdout, all))
	}
	return err
}

func (o options) tables() *os.File {
	if o.json {
		return os.Stderr
	}
	return os.Stdout
}

func (o options) publish(result report.Result) error {
	fmt.Fprintln(o.tables(), result.Text())
	if result.Error != "" {
		return nil
	}
	if o.save != "" {
		if _, err := report.MergeInto(o.save, result); err != nil {
			return err
		}
	}
	if !o.writeDocs {
		return nil
	}
	if result.Short && o.docs == defaultDocs {
		return errors.New("figures taken with --short are not for publishing")
	}
	if err := report.WriteDocs(o.docs, result); err != nil || o.docs != defaultDocs {
		return err
	}
	return report.WriteHeadline("../README.md", "../docs/performance.json")
}

func replay(path string, chosen []suite, publish func(report.Result) error) error {
	results, err := report.Load(path)
	for _, s := range chosen {
		for _, result := range results {
			if result.Suite == s.name {
				err = errors.Join(err, publish(result))
			}
		}
	}
	return err
}

// measure goes on after a suite that fails, and returns all the failures.
func (o options) measure(ctx context.Context, chosen []suite, publish func(report.Result) error) (err error) {
	r := &rig{scale: fullScale, only: o.only, where: o.where, rehearsed: map[drainTask]bool{}, topics: map[shape]*load{}}
	if o.short {
		r.scale = shortScale
	}
	if o.turn > 0 {
		r.turn = o.turn
	}
	if o.profiles != "" {
		if r.profiles, err = filepath.Abs(o.profiles); err != nil {
			return err
		}
		if err := os.MkdirAll(r.profiles, 0o755); err != nil {
			return err
		}
	}
	defer func() {
		if r.debezium != nil {
			r.debezium.undo.close()
		}
		r.closers.close()
	}()
	fmt.Fprintln(os.Stderr, "Starting the servers.")
	if err := r.start(ctx, len(chosen) > 1 || chosen[0].name != "operations"); err != nil {
		return err
	}
	machine := r.describe(ctx)
	fmt.Fprintf(o.tables(), "%s\n\n", machine)
	for _, s := range chosen {
		start := time.Now()
		result, failure := r.repeat(ctx, s, o.runs)
		if ctx.Err() != nil {
			return errors.Join(err, fmt.Errorf("interrupted in the suite %s", s.name))
		}
		result.Suite, result.Title, result.Machine, result.Short = s.name, s.title, machine, o.short
		result.Date, result.Seconds = start.UTC().Format(time.DateOnly), int(time.Since(start).Seconds())
		if failure != nil {
			result.Error = failure.Error()
			err = errors.Join(err, fmt.Errorf("the suite %s failed", s.name))
		}
		err = errors.Join(err, publish(result))
	}
	return err
}

func (r *rig) repeat(ctx context.Context, s suite, runs int) (report.Result, error) {
	r.suite = s.name
	sheets := make([]report.Sheet, runs)
	for i := range sheets {
		r.run = i
		if err := s.run(ctx, r, &sheets[i]); err != nil {
			return report.Result{}, err
		}
	}
	return report.Result{Sheet: report.Median(sheets), Runs: runs}, nil
}

func (r *rig) describe(ctx context.Context) string {
	var postgres string
	_ = r.pg.GetContext(ctx, &postgres, `SELECT split_part(current_setting('server_version'), ' ', 1)`)
	memory, _ := procMiB("/proc/meminfo", "MemTotal")
	commit, _ := output(exec.CommandContext(ctx, "git", "describe", "--always"))
	return fmt.Sprintf("%d cores (%s), %.0f GiB, PostgreSQL %s, %s, %s, commit %s", runtime.NumCPU(),
		procField("/proc/cpuinfo", "model name"), memory/1024, postgres, r.kafkaVersion(ctx), runtime.Version(), commit)
}

func (r *rig) kafkaVersion(ctx context.Context) string {
	dir, _ := stack.KafkaJars(ctx, "")
	if jars, _ := filepath.Glob(filepath.Join(dir, "kafka-clients-*.jar")); len(jars) > 0 {
		return "Kafka " + strings.TrimSuffix(strings.TrimPrefix(filepath.Base(jars[0]), "kafka-clients-"), ".jar")
	}
	return "Kafka"
}
