package service

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// maxCallsPerConnection is above the limit on one user's streams, so that open streams never block a call.
const maxCallsPerConnection = 2 * DefaultStreams

// GRPC returns a server for the API. Whatever else is registered on it needs a
// token too, except health and reflection. Interceptors among the options run
// first, and see the final status.
func (s *Service) GRPC(opts ...grpc.ServerOption) *grpc.Server {
	all := []grpc.ServerOption{grpc.MaxRecvMsgSize(MaxRequestBytes), grpc.MaxConcurrentStreams(maxCallsPerConnection)}
	all = append(all, opts...)
	all = append(all, grpc.ChainUnaryInterceptor(s.interceptUnary), grpc.ChainStreamInterceptor(s.interceptStream))
	server := grpc.NewServer(all...)
	server.RegisterService(decodeAfterAuth(v1.TeardownService_ServiceDesc), s)
	return server
}

// decodeAfterAuth wraps the handlers so that a request is decoded only after the interceptors
// have authenticated its caller. The generated handlers decode first.
func decodeAfterAuth(service grpc.ServiceDesc) *grpc.ServiceDesc {
	service.Methods = slices.Clone(service.Methods)
	for i, method := range service.Methods {
		service.Methods[i].Handler = handlerWithLateDecoding(method.Handler)
	}
	return &service
}

func handlerWithLateDecoding(generated grpc.MethodHandler) grpc.MethodHandler {
	skipDecoding := func(any) error { return nil }
	return func(
		server any, ctx context.Context, receive func(any) error, intercept grpc.UnaryServerInterceptor,
	) (any, error) {
		interceptThenDecode := func(
			ctx context.Context, request any, info *grpc.UnaryServerInfo, call grpc.UnaryHandler,
		) (any, error) {
			return intercept(ctx, request, info, func(ctx context.Context, request any) (any, error) {
				if err := decodeBounded(ctx, receive, request.(proto.Message)); err != nil {
					return nil, err
				}
				return call(ctx, request)
			})
		}
		return generated(server, ctx, skipDecoding, interceptThenDecode)
	}
}

func isPublic(method string) bool {
	return strings.HasPrefix(method, "/grpc.health.v1.") || strings.HasPrefix(method, "/grpc.reflection.")
}

func (s *Service) interceptUnary(
	ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler,
) (response any, err error) {
	err = s.intercept(ctx, info.FullMethod, func(ctx context.Context) error {
		response, err = handler(ctx, request)
		return err
	})
	return response, err
}

func (s *Service) interceptStream(
	server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler,
) error {
	return s.intercept(stream.Context(), info.FullMethod, func(ctx context.Context) error {
		return handler(server, authenticatedStream{stream, ctx})
	})
}

func (s *Service) intercept(ctx context.Context, method string, call func(context.Context) error) (err error) {
	if isPublic(method) {
		return call(ctx)
	}
	defer func() {
		// Unlike net/http, gRPC lets one call's panic end the process, and every job.
		if cause := recover(); cause != nil {
			s.log.ErrorContext(ctx, "a call panicked", "method", method, "panic", cause, "stack", string(debug.Stack()))
			err = errors.New("the server has a bug: its log has the details")
		}
		if err != nil {
			err = s.toStatus(ctx, err).Err()
		}
	}()
	headers, _ := metadata.FromIncomingContext(ctx)
	authenticated, err := s.authenticateCall(ctx, headers)
	if err != nil {
		return err
	}
	return call(authenticated)
}

type authenticatedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (a authenticatedStream) Context() context.Context { return a.ctx }
