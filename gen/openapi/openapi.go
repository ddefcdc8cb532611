// Package openapi holds the REST API's description.
package openapi

import _ "embed"

// Document is the API in OpenAPI 2.0, as JSON.
//
//go:embed teardown.swagger.json
var Document []byte
