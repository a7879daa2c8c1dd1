# A test checks this against Envoy's protos, but none starts Envoy. It goes with:
#   cellproxy --rules examples/gateways/envoy-rules.yaml --grpc 127.0.0.1:8381
static_resources:
  listeners:
    - address: {socket_address: {address: 0.0.0.0, port_value: 8000}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: site
                use_remote_address: true # behind a balancer, add xff_num_trusted_hops: 1
                # The application then gets the path that was counted.
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: UNESCAPE_AND_REDIRECT
                route_config:
                  virtual_hosts:
                    - name: site
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: app}
                      # Each list of actions makes one descriptor, with its entries in the order of a rule's keys.
                      rate_limits:
                        - actions:
                            - remote_address: {}
                        - actions:
                            - request_headers: {header_name: ":path", descriptor_key: path}
                            - request_headers: {header_name: ":method", descriptor_key: method}
                            - remote_address: {}
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: site
                      # This must be longer than cellproxy's --timeout, which is 1s. With Envoy's default of 20ms,
                      # a frozen Redis would time out here first, and --on-outage would never be heard.
                      timeout: 2s
                      # Envoy cannot tell a dead cellproxy from a busy one. With false, a flood would turn the limits off.
                      failure_mode_deny: true
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service: {envoy_grpc: {cluster_name: cellproxy}}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: cellproxy
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: cellproxy
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8381}}}
    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 3000}}}
