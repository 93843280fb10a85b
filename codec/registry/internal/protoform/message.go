package protoform

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/postroom/postroom/codec/registry/internal/jsontext"
	"github.com/postroom/postroom/outbox"
)

const (
	// maxJSON bounds a payload's size times its schema's longest name, since each byte may become a name.
	maxJSON = 128 << 20
	// Each Any is copied and parsed again, with a new allowance of depth.
	maxAnys     = 1000
	maxAnyBytes = 256 << 20
)

// A Message is a message's type.
type Message struct {
	protoreflect.MessageDescriptor
	file *File // nil for the program's own
}

// Own returns the type of a message that the program links.
func Own(m protoreflect.MessageDescriptor) *Message { return &Message{MessageDescriptor: m} }

// Name is the message's full name.
func (m *Message) Name() string { return string(m.FullName()) }

// Marshal gives equal messages equal bytes.
func Marshal(m proto.Message) ([]byte, error) {
	return proto.MarshalOptions{Deterministic: true}.Marshal(m)
}

// The library's errors for bytes name fields, and quote nothing.
func unmarshal(data []byte, into proto.Message, keepUnknown bool) error {
	return proto.UnmarshalOptions{DiscardUnknown: !keepUnknown, RecursionLimit: jsontext.MaxDepth}.Unmarshal(data, into)
}

// Decode reads data, which was written as the message at index, into event. It drops
// unknown fields, so an event is the same under a schema that has since gained one.
func (f *File) Decode(index []int, data []byte, event proto.Message) error {
	own := event.ProtoReflect().Descriptor()
	// A client may have counted in a descriptor where the registry now has text.
	written := messageAt(f.main, index, !f.countsEntries)
	if written == nil || written.Name() != own.Name() {
		m, err := f.Message(index)
		if err != nil {
			return err
		}
		written = m.MessageDescriptor
	}
	if written.Name() != own.Name() {
		return fmt.Errorf("it is a %s, and this consumer reads a %s", written.FullName(), own.FullName())
	}
	verdict, known := f.fits.Load(pair{written, own})
	if !known {
		verdict = fit(pair{written, own}, map[pair]bool{})
		f.fits.Store(pair{written, own}, verdict)
	}
	if err, unfit := verdict.(error); unfit {
		return err
	}
	return unmarshal(data, event, false)
}

type pair struct {
	written, own protoreflect.MessageDescriptor
}

// fit finds a field that the library would silently drop or misread.
func fit(p pair, seen map[pair]bool) error {
	if seen[p] {
		return nil
	}
	seen[p] = true
	for i := range p.own.Fields().Len() {
		own := p.own.Fields().Get(i)
		written := p.written.Fields().ByNumber(own.Number())
		switch {
		case written == nil || !written.Kind().IsValid():
		case encoding(written.Kind()) != encoding(own.Kind()), written.IsList() && !own.IsList() && !own.IsMap():
			return fmt.Errorf("field %d was written as %s, and %s is %s", own.Number(), typeOf(written), own.FullName(), typeOf(own))
		case written.Message() != nil && own.Message() != nil:
			if err := fit(pair{written.Message(), own.Message()}, seen); err != nil {
				return err
			}
		}
	}
	return nil
}

// Breaks returns the changes in next, a new version of the file, that would keep it from reading this one's messages.
func (f *File) Breaks(next protoreflect.FileDescriptor) (reasons []string) {
	var compare func(before, after protoreflect.MessageDescriptors)
	compare = func(before, after protoreflect.MessageDescriptors) {
		for _, old := range countedMessages(before, false) {
			kept := after.ByName(old.Name())
			if kept == nil || kept.FullName() != old.FullName() {
				reasons = append(reasons, fmt.Sprintf("the message %s was removed", old.FullName()))
				continue
			}
			if err := fit(pair{old, kept}, map[pair]bool{}); err != nil {
				reasons = append(reasons, err.Error())
			}
			compare(old.Messages(), kept.Messages())
		}
	}
	compare(f.main.Messages(), next.Messages())
	return reasons
}

// encoding is equal for the kinds that Protobuf lets a field change between.
func encoding(k protoreflect.Kind) protoreflect.Kind {
	switch k {
	case protoreflect.Int32Kind, protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.BoolKind, protoreflect.EnumKind:
		return protoreflect.Int64Kind
	case protoreflect.Sint32Kind:
		return protoreflect.Sint64Kind
	case protoreflect.Sfixed32Kind:
		return protoreflect.Fixed32Kind
	case protoreflect.Sfixed64Kind:
		return protoreflect.Fixed64Kind
	case protoreflect.StringKind:
		return protoreflect.BytesKind
	}
	return k
}

func typeOf(f protoreflect.FieldDescriptor) string {
	if f.IsList() {
		return "repeated " + f.Kind().String()
	}
	return f.Kind().String()
}

// Shape is equal for two messages that have the same fields and enums throughout.
func (m *Message) Shape() string {
	return string(appendShape(nil, m.MessageDescriptor, map[protoreflect.FullName]bool{}))
}

func appendShape(b []byte, m protoreflect.MessageDescriptor, seen map[protoreflect.FullName]bool) []byte {
	b = append(b, m.FullName()...)
	if seen[m.FullName()] {
		return b
	}
	seen[m.FullName()] = true
	fields := map[protoreflect.FieldNumber]protoreflect.FieldDescriptor{}
	for i := range m.Fields().Len() {
		fields[m.Fields().Get(i).Number()] = m.Fields().Get(i)
	}
	for _, number := range slices.Sorted(maps.Keys(fields)) {
		f := fields[number]
		b = fmt.Appendf(b, "(%d %s %s %t ", number, f.Name(), typeOf(f), f.HasPresence())
		if f.Message() != nil {
			b = appendShape(b, f.Message(), seen)
		}
		if e := f.Enum(); e != nil && !seen[e.FullName()] {
			seen[e.FullName()] = true
			for i := range e.Values().Len() {
				b = fmt.Appendf(b, "%s=%d ", e.Values().Get(i).Name(), e.Values().Get(i).Number())
			}
		}
		b = append(b, ')')
	}
	return b
}

// types resolves what an Any holds, a limited number of times.
type types struct {
	*dynamicpb.Types
	left int
}

func (m *Message) types(payload int) *types {
	files := protoregistry.GlobalFiles
	if m.file != nil {
		files = m.file.files
	}
	return &types{dynamicpb.NewTypes(files), min(maxAnys, maxAnyBytes/(payload+1))}
}

func (t *types) FindMessageByURL(url string) (protoreflect.MessageType, error) {
	if t.left--; t.left < 0 {
		return nil, protoregistry.NotFound
	}
	if found, err := t.Types.FindMessageByURL(url); err == nil {
		return found, nil
	}
	return protoregistry.GlobalTypes.FindMessageByURL(url)
}

// ToJSON returns data in Protobuf's JSON form, with the field names of the .proto file.
func (m *Message) ToJSON(data []byte) ([]byte, error) {
	if m.file != nil && len(data)*m.file.longestName > maxJSON {
		return nil, fmt.Errorf("the payload could take more than %d bytes as JSON", maxJSON)
	}
	value := dynamicpb.NewMessage(m.MessageDescriptor)
	if err := unmarshal(data, value, false); err != nil {
		return nil, err
	}
	text, err := protojson.MarshalOptions{UseProtoNames: true, Resolver: m.types(len(data))}.Marshal(value)
	if err != nil {
		return nil, errors.New("it has no JSON form: a time is out of range, an Any is of an unknown type, or there are too many of those")
	}
	var b bytes.Buffer
	err = json.Compact(&b, text) // the library varies its spaces on purpose
	return b.Bytes(), err
}

// HasUnknown reports whether data has fields that its JSON form leaves out.
func (m *Message) HasUnknown(data []byte) bool {
	whole, known := dynamicpb.NewMessage(m.MessageDescriptor), dynamicpb.NewMessage(m.MessageDescriptor)
	return unmarshal(data, whole, true) == nil && unmarshal(data, known, false) == nil && proto.Size(whole) != proto.Size(known)
}

// position is the part of the library's error that does not quote a value.
var position = regexp.MustCompile(`\(line \d+:\d+\)(: (unknown field|invalid value for \w+ field \w+))?`)

// FromJSON encodes a message that is given in Protobuf's JSON form.
func (m *Message) FromJSON(text []byte) ([]byte, error) {
	if _, err := jsontext.Parse(text); err != nil {
		return nil, err
	}
	value := dynamicpb.NewMessage(m.MessageDescriptor)
	if err := (protojson.UnmarshalOptions{Resolver: m.types(len(text)), AllowPartial: true}).Unmarshal(text, value); err != nil {
		return nil, fmt.Errorf("it is not a %s %s", m.FullName(), position.FindString(err.Error()))
	}
	return Marshal(value)
}

// Key encodes a key, whose parts go to the message's fields in order.
func (m *Message) Key(parts []outbox.KeyPart) ([]byte, error) {
	var names []string
	for i := range m.Fields().Len() {
		f := m.Fields().Get(i)
		if f.Kind() == protoreflect.BytesKind { // the text would be taken for base64
			return nil, fmt.Errorf("%s is bytes; a key's fields must be strings, integers or enums", f.FullName())
		}
		names = append(names, string(f.Name()))
	}
	if m.ParentFile().Path() == "google/protobuf/wrappers.proto" { // their JSON form is the bare value
		names = nil
	}
	text, err := jsontext.Key(names, parts)
	if err != nil {
		return nil, err
	}
	return m.FromJSON(text)
}
