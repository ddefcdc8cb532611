package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"

	"teardown.dev/teardown/internal/version"
)

// StartTraces installs the global tracer provider if the standard OTEL_
// variables ask for an exporter. stop sends the spans that are left.
func StartTraces(ctx context.Context, log *slog.Logger) (stop func(context.Context) error, err error) {
	protocol, err := traceProtocol(os.Getenv)
	if err != nil || protocol == "" {
		return func(context.Context) error { return nil }, err
	}
	// The environment comes last, so that OTEL_SERVICE_NAME wins.
	serviceResource, err := resource.New(ctx,
		resource.WithAttributes(
			attribute.String("service.name", "teardownd"),
			attribute.String("service.version", version.Version),
		),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("reading OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	var exporter trace.SpanExporter
	if protocol == "grpc" {
		exporter, err = otlptracegrpc.New(ctx)
	} else {
		exporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("starting the trace exporter: %w", err)
	}
	provider := trace.NewTracerProvider(trace.WithBatcher(exporter), trace.WithResource(serviceResource))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("tracing failed", "error", err) }))
	otel.SetTracerProvider(provider)
	return provider.Shutdown, nil
}

// traceProtocol returns the OTLP protocol to export with, or nothing.
func traceProtocol(env func(string) string) (string, error) {
	exporter := env("OTEL_TRACES_EXPORTER")
	endpoint := cmp.Or(env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), env("OTEL_EXPORTER_OTLP_ENDPOINT"))
	protocol := cmp.Or(env("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), env("OTEL_EXPORTER_OTLP_PROTOCOL"), "http/protobuf")
	switch {
	case strings.EqualFold(env("OTEL_SDK_DISABLED"), "true"), exporter == "none", exporter == "" && endpoint == "":
		return "", nil
	case exporter != "" && exporter != "otlp":
		return "", fmt.Errorf("OTEL_TRACES_EXPORTER is %q: use otlp or none", exporter)
	case protocol != "grpc" && protocol != "http/protobuf":
		return "", fmt.Errorf("the OTLP protocol is %q: use grpc or http/protobuf", protocol)
	default:
		return protocol, nil
	}
}
