// Package descriptor gets the descriptors of a package's Protobuf messages.
//
// It runs a small program that links the package. Only that gives the descriptors that the user's
// service will have, with their imports, whichever plugin wrote the code.
package descriptor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/postroom/postroom/internal/gen/model"
)

// Messages holds an event's messages. Key is nil if the event names none, or one that its package does not link.
type Messages struct {
	Value, Key protoreflect.MessageDescriptor
}

// program takes the imports, the events' values and the names of their keys. It writes an answer to the file that its argument names.
const program = `//go:build ignore

package main

import (
	"encoding/json"
	"os"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	_ "google.golang.org/protobuf/types/known/wrapperspb"
%s)

var (
	set  descriptorpb.FileDescriptorSet
	seen = map[string]bool{}
)

func add(f protoreflect.FileDescriptor) {
	if !seen[f.Path()] && !f.IsPlaceholder() {
		seen[f.Path()] = true
		set.File = append(set.File, protodesc.ToFileDescriptorProto(f))
		for i := 0; i < f.Imports().Len(); i++ {
			add(f.Imports().Get(i))
		}
	}
}

func must(data []byte, err error) []byte {
	if err != nil {
		panic(err)
	}
	return data
}

func main() {
	var names []protoreflect.FullName
	for _, m := range []proto.Message{%s} {
		add(m.ProtoReflect().Descriptor().ParentFile())
		names = append(names, m.ProtoReflect().Descriptor().FullName())
	}
	for _, key := range []protoreflect.FullName{%s} {
		if d, err := protoregistry.GlobalFiles.FindDescriptorByName(key); err == nil {
			add(d.ParentFile())
		}
	}
	must(nil, os.WriteFile(os.Args[1], must(json.Marshal(map[string]any{"Files": must(proto.Marshal(&set)), "Names": names})), 0o600))
}
`

// An answer has a FileDescriptorSet, and the name of each event's message.
type answer struct {
	Files []byte
	Names []protoreflect.FullName
}

// Load returns the messages of the Protobuf events that pkg publishes.
func Load(ctx context.Context, pkg *model.Package) (map[*model.Event]Messages, error) {
	var events []*model.Event
	var imports, values, keys strings.Builder
	for _, e := range pkg.Published().Events {
		if !e.IsProtobuf() {
			continue
		}
		name := e.Type
		if named, ok := types.Unalias(name.Type()).(*types.Named); ok {
			name = named.Obj()
		}
		if !name.Exported() || name.Pkg().Name() == "main" {
			return nil, fmt.Errorf("no other package can use %s; export it from a package other than main", name.Name())
		}
		fmt.Fprintf(&imports, "\tp%d %q\n", len(events), name.Pkg().Path())
		fmt.Fprintf(&values, "new(p%d.%s), ", len(events), name.Name())
		fmt.Fprintf(&keys, "%q, ", e.Schema.KeyText())
		events = append(events, e)
	}
	if events == nil {
		return nil, nil
	}
	if pkg.Name != "main" {
		fmt.Fprintf(&imports, "\t_ %q\n", pkg.Path) // for the keys' messages
	}
	a, err := run(ctx, pkg.Dir, fmt.Sprintf(program, &imports, &values, &keys))
	if err != nil {
		return nil, err
	}
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(a.Files, &set); err != nil {
		return nil, err
	}
	files, err := protodesc.NewFiles(&set)
	if err != nil {
		return nil, err
	}
	find := func(name protoreflect.FullName) protoreflect.MessageDescriptor {
		d, _ := files.FindDescriptorByName(name) // the only error is that there is none
		message, _ := d.(protoreflect.MessageDescriptor)
		return message
	}
	found := map[*model.Event]Messages{}
	for i, e := range events {
		found[e] = Messages{find(a.Names[i]), find(protoreflect.FullName(e.Schema.KeyText()))}
	}
	return found, nil
}

// run runs source as if it were in dir, so that it may import what is internal there. It writes nothing in dir.
func run(ctx context.Context, dir, source string) (a answer, err error) {
	work, err := os.MkdirTemp("", "outboxgen")
	if err != nil {
		return a, err
	}
	defer os.RemoveAll(work)
	pretended := filepath.Join(dir, "outboxgen_descriptors.go")
	mainFile, overlayFile, answerFile := filepath.Join(work, "main.go"), filepath.Join(work, "overlay.json"), filepath.Join(work, "answer.json")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {pretended: mainFile}})
	if err := errors.Join(err, os.WriteFile(mainFile, []byte(source), 0o600), os.WriteFile(overlayFile, overlay, 0o600)); err != nil {
		return a, err
	}
	cmd := exec.CommandContext(ctx, "go", "run", "-overlay", overlayFile, pretended, answerFile)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return a, fmt.Errorf("go run: %w: %s", err, bytes.TrimSpace(out))
	}
	text, err := os.ReadFile(answerFile)
	if err != nil {
		return a, err
	}
	err = json.Unmarshal(text, &a)
	return a, err
}
