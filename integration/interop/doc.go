// Package interop tests the schema registry's codec against Confluent's Python serializers and a real registry.
// Its tests need the build tag interop, Java, and in POSTROOM_PYTHON a Python that has testdata/requirements.txt.
package interop
