package protoform

import (
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	// A schema imports these without a reference.
	_ "google.golang.org/protobuf/types/known/anypb"
	_ "google.golang.org/protobuf/types/known/durationpb"
	_ "google.golang.org/protobuf/types/known/emptypb"
	_ "google.golang.org/protobuf/types/known/fieldmaskpb"
	_ "google.golang.org/protobuf/types/known/structpb"
	_ "google.golang.org/protobuf/types/known/timestamppb"
	_ "google.golang.org/protobuf/types/known/wrapperspb"
)

func isBuiltIn(path string) bool {
	return strings.HasPrefix(path, "google/protobuf/") || strings.HasPrefix(path, "google/type/") || strings.HasPrefix(path, "confluent/")
}

// Imports returns the files that a registry needs references to. It has the others built in.
func Imports(file protoreflect.FileDescriptor) (imports []protoreflect.FileDescriptor) {
	for i := range file.Imports().Len() {
		if imported := file.Imports().Get(i); !isBuiltIn(imported.Path()) && !imported.IsPlaceholder() {
			imports = append(imports, imported.FileDescriptor)
		}
	}
	return imports
}

// commonTypes lets a program that does not link these built-in files, such as the console, show amounts and dates.
var commonTypes = map[string]string{
	"google/type/money.proto":      "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
	"google/type/decimal.proto":    "package google.type; message Decimal { string value = 1; }",
	"google/type/date.proto":       "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
	"google/type/timeofday.proto":  "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
	"google/type/latlng.proto":     "package google.type; message LatLng { double latitude = 1; double longitude = 2; }",
	"confluent/type/decimal.proto": "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
}

func (f *File) addBuiltIn(path string) error {
	if known, _ := f.files.FindFileByPath(path); known != nil || !isBuiltIn(path) {
		return nil
	}
	if linked, _ := protoregistry.GlobalFiles.FindFileByPath(path); linked != nil {
		return f.files.RegisterFile(linked)
	}
	if text, ok := commonTypes[path]; ok {
		return f.add(Source{path, `syntax = "proto3"; ` + text})
	}
	return nil
}
