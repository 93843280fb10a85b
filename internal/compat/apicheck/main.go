// Apicheck keeps the promise about the Go API: the names that a release's manual shows, and the
// types that those need. scripts/compat runs it from the module's root.
//
// It writes a program that uses each promised name exactly as it was released, and type-checks that
// against this tree. So a change passes if programs cannot tell, as when a type moves behind an alias.
//
//	apicheck                   checks every release
//	apicheck list VERSION      prints what a release promised
//	apicheck record VERSION    records this tree's API and the words of its manual
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 0:
		err = checkAll()
	case len(args) == 2 && args[0] == "list":
		err = list(args[1])
	case len(args) == 2 && args[0] == "record":
		err = record(args[1])
	default:
		err = errors.New("usage: apicheck [list VERSION | record VERSION]")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func checkAll() error {
	dirs, err := filepath.Glob(filepath.Join(releasesDir, "v*"))
	if err != nil || len(dirs) == 0 {
		return errors.Join(errors.New("no release is recorded in "+releasesDir), err)
	}
	var errs []error
	for _, dir := range dirs {
		version := filepath.Base(dir)
		released, err := readRelease(version)
		if err != nil {
			return err
		}
		p := writeProgram(released)
		current, err := load(p.importPaths()...)
		if err != nil {
			return err
		}
		broken, err := p.check(current)
		if err != nil {
			return err
		}
		for _, b := range broken {
			errs = append(errs, fmt.Errorf("%s promised %s: %s", version, b.name, b.why))
		}
	}
	return errors.Join(errs...)
}

func list(version string) error {
	released, err := readRelease(version)
	if err != nil {
		return err
	}
	for _, u := range writeProgram(released).uses {
		fmt.Println(u.name)
	}
	return nil
}
