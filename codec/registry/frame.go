package registry

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/postroom/postroom/codec/registry/internal/jsontext"
	"github.com/postroom/postroom/internal/wire"
)

// ErrNotEncoded is for data that has neither the prefix nor the header of the wire format.
var ErrNotEncoded = wire.ErrNotEncoded

var confluent sr.ConfluentHeader

// A schemaID is a number or a GUID.
type schemaID struct {
	number int
	guid   string
}

func (id schemaID) String() string {
	if id.guid != "" {
		return id.guid
	}
	return strconv.Itoa(id.number)
}

// A frame is data taken apart.
type frame struct {
	id schemaID
	// index is the place of a Protobuf message in its file.
	index []int
	body  []byte
	// inHeader is whether a header names the schema. headerRest is then what follows the id there.
	inHeader   bool
	headerRest []byte
}

func schemaHeader(isKey bool) string {
	if isKey {
		return "__key_schema_id"
	}
	return "__value_schema_id"
}

// unframe tries the header first, as Confluent's clients do.
func unframe(isKey bool, headers map[string]string, data []byte) (f frame, err error) {
	if header := headers[schemaHeader(isKey)]; header != "" && data != nil {
		f.body, f.inHeader = data, true
		if f.id.number, f.id.guid, f.headerRest, err = confluent.DecodeIDOrGUID([]byte(header)); err != nil {
			return f, undecodable(fmt.Errorf("the header %s holds no schema id", schemaHeader(isKey)))
		}
		return f, nil
	}
	if f.id.number, f.id.guid, f.body, err = confluent.DecodeIDOrGUID(data); err != nil {
		return f, ErrNotEncoded
	}
	return f, nil
}

// takeIndex is for a frame whose schema has turned out to be Protobuf.
func (f *frame) takeIndex() (err error) {
	if f.inHeader {
		f.index, _, err = confluent.DecodeIndex(f.headerRest, jsontext.MaxDepth)
	} else {
		f.index, f.body, err = confluent.DecodeIndex(f.body, jsontext.MaxDepth)
	}
	if err != nil {
		return errors.New("its message index is damaged")
	}
	return nil
}

func prefix(id int, index []int) []byte {
	b, _ := confluent.AppendEncode(nil, id, index) // it never fails
	return b
}
