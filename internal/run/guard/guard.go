// Package guard is the boundary around users' code. Whatever that code does, the caller gets
// either nil or an error that is safe to print, unwrap and compare.
package guard

import (
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
)

// A Failure says that users' code did not return in an orderly way: it panicked, called
// runtime.Goexit, or returned an error that cannot be read.
type Failure struct {
	// Summary names the code and what it did. It holds none of the users' data, so it may be logged.
	Summary string
	// Detail is the panic's value or the error's text. It may hold users' data.
	Detail string
	// Stack is that of the panic or the Goexit, or empty.
	Stack string
	// Value is what was passed to panic, or nil. Its methods are users' code.
	Value any
}

func (f *Failure) Error() string {
	text := f.Summary
	if f.Detail != "" {
		text += ": " + f.Detail
	}
	if f.Stack != "" {
		text += "\n" + f.Stack
	}
	return text
}

// Call runs fn and waits for it. name is the subject of a [Failure]'s summary, such as "the handler".
func Call(name string, fn func() error) error { return <-Go(name, fn) }

// Go starts fn and returns a channel that gets its result. The caller may stop waiting at any time.
// fn has a goroutine of its own, since nothing else survives runtime.Goexit.
func Go(name string, fn func() error) <-chan error {
	result := make(chan error, 1)
	go func() {
		var err error
		var failure *Failure
		defer func() {
			_ = recover() // printing a panic's value runs users' code too
			if failure != nil {
				err = failure
			}
			result <- err
		}()

		const running, reading, done = 0, 1, 2
		stage := running
		defer func() {
			value := recover()
			switch {
			case stage == done:
				return
			case stage == reading:
				failure = &Failure{Summary: fmt.Sprintf("%s returned an error (%T) that fails when it is read", name, err)}
				failure.Detail = fmt.Sprint(err)
			case value == nil:
				failure = &Failure{Summary: name + " ended its goroutine without returning", Stack: string(debug.Stack())}
			default:
				failure = &Failure{Summary: name + " panicked", Value: value, Stack: string(debug.Stack())}
				failure.Detail = fmt.Sprint(value)
			}
		}()

		if err = fn(); err != nil {
			stage = reading
			if flaw := inspect(err); flaw != "" {
				failure = &Failure{Summary: name + " returned an error " + flaw}
			}
		}
		stage = done
	}()
	return result
}

// maxLinks bounds the errors in one tree. A larger tree is taken for a cycle.
const maxLinks = 100_000

type unrelated struct{ error }

// inspect calls each method that Postroom or the standard library may later call on err's tree, so
// that one which panics does so inside the boundary. It returns what else is wrong, or "".
func inspect(err error) string {
	links := []error{err}
	for i := 0; i < len(links); i++ {
		if len(links) > maxLinks {
			return "that wraps itself"
		}
		if v := reflect.ValueOf(links[i]); v.Kind() == reflect.Pointer && v.IsNil() {
			return fmt.Sprintf("that holds a nil %T; return a plain nil for success", links[i])
		}
		switch link := links[i].(type) { //nolint:errorlint // the tree is walked link by link
		case interface{ Unwrap() error }:
			links = append(links, link.Unwrap())
		case interface{ Unwrap() []error }:
			links = append(links, link.Unwrap()...)
		}
	}
	for _, link := range links {
		if link != nil {
			exercise(link)
		}
	}
	return ""
}

var errUnrelated = errors.New("unrelated")

func exercise(link error) {
	_ = link.Error()
	if e, ok := link.(interface{ Is(error) bool }); ok {
		e.Is(errUnrelated)
	}
	if e, ok := link.(interface{ As(any) bool }); ok {
		e.As(new(unrelated))
	}
	if e, ok := link.(interface{ Timeout() bool }); ok {
		e.Timeout()
	}
	if e, ok := link.(interface{ Temporary() bool }); ok {
		e.Temporary()
	}
	if e, ok := link.(interface{ SQLState() string }); ok {
		e.SQLState()
	}
}
