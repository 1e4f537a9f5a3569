//! The three degrees to which libpq checks a server's certificate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::Cause;

/// With the file of root certificates.
pub enum Trust {
    Anybody,
    Signed(PathBuf),
    SignedForHost(PathBuf),
}

#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_host: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

#[expect(deprecated, reason = "ring has no post-quantum exchange, but it builds with a C compiler alone")]
pub fn connector(
    trust: Trust,
    own: Option<PathBuf>,
    key: Option<PathBuf>,
) -> Result<MakeRustlsConnect, Cause> {
    let provider = Arc::new(ring::default_provider());
    let verifier = Verifier {
        roots: match &trust {
            Trust::Anybody => None,
            Trust::Signed(file) | Trust::SignedForHost(file) => Some(roots(file)?),
        },
        checks_host: matches!(trust, Trust::SignedForHost(_)),
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Cause::Refused(error.to_string()))?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(MakeRustlsConnect::new(match (own, key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(own), Some(key)) => {
            let secret = PrivateKeyDer::from_pem_file(&key).map_err(|error| about(&key, error))?;
            builder.with_client_auth_cert(certificates(&own)?, secret).map_err(|error| about(&own, error))?
        }
        _ => return Err(Cause::Refused("sslcert and sslkey go together".into())),
    }))
}

fn roots(file: &Path) -> Result<RootCertStore, Cause> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(file)?);
    if roots.is_empty() { Err(about(file, "it has no certificate")) } else { Ok(roots) }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, Cause> {
    CertificateDer::pem_file_iter(file).and_then(Iterator::collect).map_err(|error| about(file, error))
}

fn about(file: &Path, cause: impl std::fmt::Display) -> Cause {
    Cause::Refused(format!("{}: {cause}", file.display()))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let presented = ParsedCertificate::try_from(presented)?;
            verify_server_cert_signed_by_trust_anchor(&presented, roots, chain, now, self.algorithms.all)?;
            if self.checks_host {
                verify_server_name(&presented, host)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
