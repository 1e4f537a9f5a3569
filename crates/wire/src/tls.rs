//! Mutually authenticated TLS 1.3 between holders of one secret: the cluster key, or a step's own.
//!
//! Both ends derive the same Ed25519 key from the secret and present it as a raw public key (RFC 7250), so
//! there are no certificates to issue, name or let expire. A peer is accepted only if it signs with that key.

mod keyring;

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, ring as provider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};

pub use self::keyring::{Keyring, read_private};

/// What precedes the 32-byte seed in a PKCS #8 Ed25519 key (RFC 8410, section 7).
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

#[derive(Clone, Debug)]
pub struct Credentials {
    key: Arc<CertifiedKey>,
    /// The public halves that a peer may present, this one's own first.
    accepted: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
}

/// What a peer has proved that it holds.
pub struct PublicKey(Option<CertificateDer<'static>>);

impl PublicKey {
    pub fn of_peer(connection: &rustls::CommonState) -> Self {
        Self(connection.peer_certificates().and_then(<[_]>::first).cloned())
    }
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        self.accepted == other.accepted
    }
}

impl Credentials {
    #[expect(deprecated, reason = "ring has no post-quantum exchange, but it builds with a C compiler alone")]
    pub fn from_secret(secret: &[u8]) -> io::Result<Self> {
        let seed = blake3::derive_key("muster 2027 tls identity", secret);
        let private = PrivatePkcs8KeyDer::from([&PKCS8_PREFIX[..], &seed].concat());
        let signer = provider::sign::any_eddsa_type(&private).map_err(io::Error::other)?;
        let public =
            signer.public_key().ok_or_else(|| io::Error::other("the key has no public half"))?.to_vec();
        let key = Arc::new(CertifiedKey::new(vec![public.into()], signer));
        Ok(Self { accepted: key.cert.clone(), key, provider: Arc::new(provider::default_provider()) })
    }

    /// Lets in the holders of that secret too.
    fn accept(&mut self, other: &Self) {
        self.accepted.extend_from_slice(&other.accepted);
    }

    pub fn accepts(&self, peer: &PublicKey) -> bool {
        peer.0.as_ref().is_some_and(|key| self.check_key(key).is_ok())
    }

    pub fn client(&self) -> io::Result<Arc<ClientConfig>> {
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.clone()))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(self.key.clone())));
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config))
    }

    pub fn server(&self) -> io::Result<Arc<ServerConfig>> {
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(io::Error::other)?
            .with_client_cert_verifier(Arc::new(self.clone()))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.key.clone())));
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }

    fn check_key(&self, presented: &CertificateDer<'_>) -> Result<(), Error> {
        if self.accepted.iter().any(|key| key == presented) {
            Ok(())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }

    fn check_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(
            message,
            &SubjectPublicKeyInfoDer::from(&key[..]),
            signature,
            algorithms,
        )
    }
}

/// rustls needs a name to dial. Only the key is checked, and an address is not sent to the peer.
pub fn any_name() -> ServerName<'static> {
    std::net::Ipv4Addr::UNSPECIFIED.into()
}

/// Says what a failed handshake means here, where TLS would speak of certificates.
pub fn explain(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(_) | Error::AlertReceived(rustls::AlertDescription::UnknownCA)) => {
            io::Error::new(io::ErrorKind::PermissionDenied, "the two hosts do not have the same cluster key")
        }
        _ if error.kind() == io::ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "it hung up"),
        _ => error,
    }
}

/// The methods that rustls wants alike from the verifiers of both ends.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.check_signature(message, key, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Credentials {
    signature_checks!();

    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(key).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for Credentials {
    signature_checks!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(key).map(|()| ClientCertVerified::assertion())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use rustls::{ClientConnection, ServerConnection};

    use super::*;

    /// Whether the server finishes the handshake.
    fn server_accepts(client: Arc<ClientConfig>, server: &Credentials) -> bool {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        std::thread::spawn(move || ClientConnection::new(client, any_name()).unwrap().complete_io(&mut near));
        ServerConnection::new(server.server().unwrap()).unwrap().complete_io(&mut far).is_ok()
    }

    #[test]
    fn only_holders_of_the_same_secret_connect() {
        let [ours, theirs] = [b"one", b"two"].map(|secret| Credentials::from_secret(secret).unwrap());
        assert!(server_accepts(ours.client().unwrap(), &ours));
        assert!(!server_accepts(theirs.client().unwrap(), &ours));
    }

    #[test]
    fn the_public_key_alone_admits_nobody() {
        let [ours, theirs] = [b"one", b"two"].map(|secret| Credentials::from_secret(secret).unwrap());
        let key = Arc::new(CertifiedKey::new(ours.key.cert.clone(), theirs.key.key.clone()));
        assert!(!server_accepts(Credentials { key, ..theirs }.client().unwrap(), &ours));
    }

    #[test]
    fn a_second_key_is_accepted_in_both_directions() {
        let [mut old, mut new] = [b"one", b"two"].map(|secret| Credentials::from_secret(secret).unwrap());
        old.accept(&new);
        assert!(!server_accepts(new.client().unwrap(), &old));
        new.accept(&old);
        assert!(server_accepts(new.client().unwrap(), &old) && server_accepts(old.client().unwrap(), &new));
    }
}
