// Package protoform reads and prints Protobuf schemas, and converts messages to and from JSON without generated code.
package protoform

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/bufbuild/protocompile/options"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"github.com/bufbuild/protocompile/walk"
	"github.com/jhump/protoreflect/v2/protoprint"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/postroom/postroom/codec/registry/internal/jsontext"
)

// Each element keeps its full name, so a long package name would be repeated in every field.
const (
	maxName      = 512
	maxNameBytes = 16 << 20
)

var errLongNames = fmt.Errorf("it has a name of more than %d bytes, or over %d MiB of names", maxName, maxNameBytes>>20)

// A Source is a .proto file as a registry holds it: text, or a descriptor in base64.
type Source struct{ Path, Text string }

// A File is a writer's schema with its imports. It is safe for concurrent use.
type File struct {
	main  protoreflect.FileDescriptor
	files *protoregistry.Files
	// countsEntries is whether a message's index counts the types that stand for maps' entries.
	// Confluent's clients count them where the schema spells them out.
	countsEntries bool
	// nameBytes and longestName are over all the files.
	nameBytes, longestName int
	// fits holds the verdict on each pair of a writer's message and the program's.
	fits sync.Map
}

// Parse reads a schema. sources ends with it, and each one follows those that it imports.
// Types from an import that is not there stay unknown, which matters only to a reader of them.
func Parse(sources []Source) (*File, error) {
	f := &File{files: new(protoregistry.Files)}
	for _, source := range sources {
		if err := f.add(source); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func (f *File) add(source Source) error {
	file, spelledOut, err := describe(source)
	if err != nil {
		return err
	}
	err = walk.DescriptorProtos(file, func(name protoreflect.FullName, element proto.Message) error {
		f.nameBytes += len(name)
		f.longestName = max(f.longestName, len(name.Name()))
		if field, ok := element.(*descriptorpb.FieldDescriptorProto); ok {
			f.longestName = max(f.longestName, len(field.GetJsonName()))
		}
		if f.nameBytes > maxNameBytes || f.longestName > maxName {
			return errLongNames
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, path := range file.Dependency {
		if err := f.addBuiltIn(path); err != nil {
			return err
		}
	}
	if f.main, err = (protodesc.FileOptions{AllowUnresolvable: true}).New(file, f.files); err != nil {
		return err
	}
	f.countsEntries = spelledOut
	return f.files.RegisterFile(f.main)
}

// describe leaves types unresolved. It also reports whether the source declares the types of maps' entries itself.
func describe(source Source) (file *descriptorpb.FileDescriptorProto, spelledOut bool, err error) {
	if serialized, err := base64.StdEncoding.DecodeString(source.Text); err == nil {
		file = new(descriptorpb.FileDescriptorProto)
		if (proto.UnmarshalOptions{RecursionLimit: jsontext.MaxDepth}).Unmarshal(serialized, file) != nil {
			return nil, false, errors.New("it is neither .proto text nor a descriptor")
		}
		file.Name, file.SourceCodeInfo = &source.Path, nil
		return file, true, nil
	}
	if err := checkText(source.Text); err != nil {
		return nil, false, err
	}
	problems := reporter.NewHandler(nil)
	tree, err := parser.Parse(source.Path, strings.NewReader(source.Text), problems)
	if err != nil {
		return nil, false, err
	}
	// Validation would refuse the option map_entry, which Confluent's registry prints.
	parsed, err := parser.ResultFromAST(tree, false, problems)
	if err != nil {
		return nil, false, err
	}
	if _, err := options.InterpretUnlinkedOptions(parsed); err != nil {
		return nil, false, err
	}
	return parsed.FileDescriptorProto(), mapEntryOption.MatchString(source.Text), nil
}

var (
	mapEntryOption  = regexp.MustCompile(`option\s+map_entry\s*=`)
	commentOrString = regexp.MustCompile(`//[^\n]*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'`)
)

// checkText keeps from the parser what would overflow its stack, or fill memory with full names.
func checkText(text string) error {
	depth, word := 0, 0
	for _, c := range []byte(commentOrString.ReplaceAllString(text, " ")) {
		switch c {
		case '{', '[', '<':
			depth, word = depth+1, 0
		case '}', ']', '>':
			depth, word = depth-1, 0
		case ';', ',', ':', '=':
			word = 0
		case ' ', '\t', '\r', '\n':
		default:
			word++
		}
		if depth > jsontext.MaxDepth {
			return jsontext.ErrTooDeep
		}
		if word > 2*maxName { // a type and a name
			return errLongNames
		}
	}
	return nil
}

// Message returns the message at an index, which is a path through the nested messages.
func (f *File) Message(index []int) (*Message, error) {
	m := messageAt(f.main, index, f.countsEntries)
	if m == nil {
		return nil, errors.New("its message index names no message of the schema")
	}
	return &Message{m, f}, nil
}

func messageAt(file protoreflect.FileDescriptor, index []int, countEntries bool) (m protoreflect.MessageDescriptor) {
	list := file.Messages()
	for _, i := range index {
		counted := countedMessages(list, countEntries)
		if i < 0 || i >= len(counted) || counted[i].IsMapEntry() {
			return nil
		}
		m = counted[i]
		list = m.Messages()
	}
	return m
}

func countedMessages(list protoreflect.MessageDescriptors, countEntries bool) (counted []protoreflect.MessageDescriptor) {
	for i := range list.Len() {
		if countEntries || !list.Get(i).IsMapEntry() {
			counted = append(counted, list.Get(i))
		}
	}
	return counted
}

// Index is the index of m in the text that [Print] gives its file.
func Index(m protoreflect.MessageDescriptor) []int { return indexOf(m, false) }

func indexOf(m protoreflect.MessageDescriptor, countEntries bool) (index []int) {
	siblings := m.ParentFile().Messages()
	if parent, ok := m.Parent().(protoreflect.MessageDescriptor); ok {
		index, siblings = indexOf(parent, countEntries), parent.Messages()
	}
	return append(index, slices.Index(countedMessages(siblings, countEntries), m))
}

// Find returns the index of a message that has the name and the [Message.Shape] of own, or nil.
func (f *File) Find(own *Message) []int {
	found, _ := f.files.FindDescriptorByName(own.FullName())
	m, ok := found.(protoreflect.MessageDescriptor)
	if !ok || m.ParentFile() != f.main || (&Message{m, f}).Shape() != own.Shape() {
		return nil
	}
	return indexOf(m, f.countsEntries)
}

// Print returns a file as .proto text.
func Print(file protoreflect.FileDescriptor) (string, error) {
	return (&protoprint.Printer{OmitComments: protoprint.CommentsAll, ForceFullyQualifiedNames: true}).PrintProtoToString(file)
}
