#include "services/scheduler/store/redis_connection.h"

#include <hiredis/hiredis.h>
#include <poll.h>

#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/write.hpp>

#include "absl/strings/match.h"
#include "libs/base/file.h"
#include "libs/base/network.h"
#include "libs/base/status.h"

namespace stoker::scheduler {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

std::string Format(const RedisCommand& command) {
  std::vector<const char*> words;
  std::vector<size_t> lengths;
  for (const std::string& word : command) {
    words.push_back(word.data());
    lengths.push_back(word.size());
  }
  char* formatted = nullptr;
  const auto length = redisFormatCommandArgv(&formatted, static_cast<int>(command.size()),
                                             words.data(), lengths.data());
  const std::unique_ptr<char, void (*)(char*)> owner(formatted, redisFreeCommand);
  return {formatted, static_cast<size_t>(length)};
}

absl::Status ServerError(const std::string& text) {
  const auto has = [&](const char* words) { return absl::StrContains(text, words); };
  for (const char* passing : {"BUSY", "LOADING", "MASTERDOWN", "MISCONF", "NOREPLICAS", "OOM",
                              "READONLY", "UNBLOCKED", "max number of clients"}) {
    if (has(passing)) return Unavailable("{}", text);
  }
  if (has("NOAUTH") || has("WRONGPASS") || has("AUTH <password>")) {
    return Refused("{}\nhint: check the user and the password", text);
  }
  if (has("NOPERM") || has("user executing the script") || has("ACL failure")) {
    return Refused("{}\nhint: docs/operations.md has the ACL that the scheduler needs", text);
  }
  return Refused("{}", text);
}

absl::StatusOr<RedisReply> Convert(const redisReply& raw) {
  RedisReply reply{.is_nil = raw.type == REDIS_REPLY_NIL, .integer = raw.integer};
  if (raw.str != nullptr) reply.text.assign(raw.str, raw.len);
  if (raw.type == REDIS_REPLY_ERROR) return ServerError(reply.text);
  for (size_t i = 0; i < raw.elements; ++i) {
    ASSIGN_OR_RETURN(reply.items.emplace_back(), Convert(*raw.element[i]));
  }
  return reply;
}

// The files are read for each connection, so a renewed certificate needs no restart.
absl::StatusOr<asio::ssl::context> TlsContext(const RedisTls& tls) {
  asio::ssl::context context(asio::ssl::context::tls_client);
  context.set_verify_mode(asio::ssl::verify_peer);
  const auto load = [&](const std::string& file, const char* what, const auto& use) {
    const absl::StatusOr<std::string> pem = ReadFile(file);
    if (!pem.ok()) return Refused("{}", MessageOf(pem.status()));
    try {
      use(asio::buffer(*pem));
      return absl::OkStatus();
    } catch (const boost::system::system_error& error) {
      return Refused("{} does not hold {} as PEM: {}", file, what, error.code().message());
    }
  };
  if (tls.ca_file.empty()) {
    context.set_default_verify_paths();
  } else {
    RETURN_IF_ERROR(load(tls.ca_file, "a certificate",
                         [&](auto pem) { context.add_certificate_authority(pem); }));
  }
  if (tls.certificate_file.empty()) {
    if (!tls.key_file.empty()) return Refused("--redis-key needs --redis-cert");
    return context;
  }
  // OpenSSL would ask the terminal for the password of an encrypted key.
  context.set_password_callback([](size_t, auto) { return std::string(); });
  RETURN_IF_ERROR(load(tls.certificate_file, "a certificate",
                       [&](auto pem) { context.use_certificate_chain(pem); }));
  RETURN_IF_ERROR(load(tls.key_file.empty() ? tls.certificate_file : tls.key_file,
                       "the certificate's unencrypted key",
                       [&](auto pem) { context.use_private_key(pem, asio::ssl::context::pem); }));
  return context;
}

// hiredis formats and parses, and Asio owns the socket, so every step has a timeout.
class AsioConnection final : public RedisConnection {
 public:
  explicit AsioConnection(absl::Duration timeout) : timeout_(timeout) {}

  absl::Status Connect(const Address& address) {
    error_code error;
    const auto endpoints =
        tcp::resolver(io_).resolve(address.host, std::to_string(address.port), error);
    if (error) return Unavailable("{}", error.message());
    asio::async_connect(socket_, endpoints,
                        [this](error_code e, const tcp::endpoint&) { error_ = e; });
    RETURN_IF_ERROR(Complete());
    const int on = 1;
    setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return absl::OkStatus();
  }

  absl::Status StartTls(asio::ssl::context context, const std::string& name) {
    SSL* const ssl = tls_.emplace(socket_, context_.emplace(std::move(context))).native_handle();
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name.c_str()) != 1) {
      SSL_set1_host(ssl, name.c_str());
      SSL_set_tlsext_host_name(ssl, name.c_str());
    }
    tls_->async_handshake(asio::ssl::stream_base::client, [this](error_code e) { error_ = e; });
    const absl::Status shaken = Complete();
    if (const auto verdict = SSL_get_verify_result(ssl); verdict != X509_V_OK) {
      return Refused(
          "its certificate is not valid for {}: {}\nhint: check --redis-ca and --redis-server-name",
          name, X509_verify_cert_error_string(verdict));
    }
    return Within("the TLS handshake failed", shaken);
  }

  absl::StatusOr<RedisReply> Call(const RedisCommand& command) override {
    return tls_ ? Exchange(*tls_, Format(command)) : Exchange(socket_, Format(command));
  }

  bool IsClosed() override {
    pollfd state{.fd = socket_.native_handle(), .events = POLLRDHUP};
    return poll(&state, 1, 0) > 0;
  }

 private:
  template <typename Stream>
  absl::StatusOr<RedisReply> Exchange(Stream& stream, const std::string& request) {
    asio::async_write(stream, asio::buffer(request), [this](error_code e, size_t) { error_ = e; });
    RETURN_IF_ERROR(Complete());
    void* raw = nullptr;
    while (raw == nullptr) {
      stream.async_read_some(asio::buffer(buffer_), [this](error_code e, size_t count) {
        error_ = e;
        redisReaderFeed(reader_.get(), buffer_.data(), count);
      });
      RETURN_IF_ERROR(Complete());
      if (redisReaderGetReply(reader_.get(), &raw) != REDIS_OK) {
        return Unavailable("it does not speak Redis's protocol, or wants --redis-tls");
      }
    }
    const std::unique_ptr<void, void (*)(void*)> owner(raw, freeReplyObject);
    return Convert(*static_cast<redisReply*>(raw));
  }

  // Runs the one pending operation.
  absl::Status Complete() {
    error_ = asio::error::timed_out;
    io_.restart();
    io_.run_for(absl::ToChronoNanoseconds(timeout_));
    io_.poll();  // If it was this process that stood still, the answer has long been there.
    return error_ ? Unavailable("{}", error_.message()) : absl::OkStatus();
  }

  const absl::Duration timeout_;
  asio::io_context io_{1};
  tcp::socket socket_{io_};
  std::optional<asio::ssl::context> context_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  error_code error_;
  std::array<char, size_t{64} << 10> buffer_{};
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader_{redisReaderCreate(),
                                                               redisReaderFree};
};

}  // namespace

absl::StatusOr<std::unique_ptr<RedisConnection>> RedisConnection::Open(const std::string& address,
                                                                       const RedisLogin& login,
                                                                       const RedisTls& tls,
                                                                       absl::Duration timeout) {
  ASSIGN_OR_RETURN(const Address server, ParseAddress(address));
  auto connection = std::make_unique<AsioConnection>(timeout);
  RETURN_IF_ERROR(connection->Connect(server));
  if (tls.is_on || !(tls.ca_file + tls.certificate_file + tls.key_file + tls.server_name).empty()) {
    ASSIGN_OR_RETURN(asio::ssl::context context, TlsContext(tls));
    RETURN_IF_ERROR(connection->StartTls(std::move(context),
                                         tls.server_name.empty() ? server.host : tls.server_name));
  }
  if (!login.user.empty()) {
    RETURN_IF_ERROR(connection->Call({"AUTH", login.user, login.password}));
  } else if (!login.password.empty()) {
    RETURN_IF_ERROR(connection->Call({"AUTH", login.password}));
  }
  return connection;
}

}  // namespace stoker::scheduler
