// Command kafkarun is the program behind scripts/kafka.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/postroom/postroom/internal/testing/stack"
)

const usage = `Usage: scripts/kafka [--version 3.9] [--nodes 3] [--optimize] [-- COMMAND...]
       scripts/kafka --fetch

Starts a private Apache Kafka on loopback. With a COMMAND, runs it with POSTROOM_BROKERS set,
stops Kafka and exits as COMMAND did. Without, prints the address and waits for Ctrl-C.
Needs Java 17 or later, and Maven to fetch the jars on first use.

`

func main() {
	var cfg stack.KafkaConfig
	flag.StringVar(&cfg.Version, "version", "", "4 (the default), 3.9, or a full `version`")
	flag.IntVar(&cfg.Nodes, "nodes", 1, "1 or 3")
	flag.BoolVar(&cfg.Optimize, "optimize", false, "run Java for throughput, not for a quick start")
	fetch := flag.Bool("fetch", false, "only fetch the jars of all the servers that tests start")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()

	err := run(cfg, *fetch, flag.Args())
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 0 {
		fmt.Fprintln(os.Stderr, "scripts/kafka:", err)
		os.Exit(exit.ExitCode())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "scripts/kafka:", err)
		os.Exit(1)
	}
}

func run(cfg stack.KafkaConfig, fetch bool, command []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if fetch {
		return stack.FetchJars(ctx)
	}
	if len(command) > 0 {
		if _, err := exec.LookPath(command[0]); err != nil {
			return err
		}
	}
	fmt.Fprintln(os.Stderr, "Starting Apache Kafka...")
	kafka, err := stack.StartKafka(ctx, cfg)
	if err != nil {
		return err
	}
	defer kafka.Close()

	setting := "POSTROOM_BROKERS=" + strings.Join(kafka.Brokers(), ",")
	if len(command) == 0 {
		fmt.Println(setting)
		fmt.Fprintln(os.Stderr, "Kafka is ready. Ctrl-C stops it and removes its data.")
		<-ctx.Done()
		return nil
	}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), setting)
	if cfg.Version != "" { // for tests that start clusters of their own
		cmd.Env = append(cmd.Env, "POSTROOM_KAFKA_VERSION="+cfg.Version)
	}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 30*time.Second
	return cmd.Run()
}
