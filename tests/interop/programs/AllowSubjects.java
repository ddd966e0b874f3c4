import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/**
 * Gives each certificate's subject, as Java names it, all rights to one topic.
 *
 * <p>Arguments: ADDRESS, then any number of TOPIC CERTIFICATE.
 */
public final class AllowSubjects {
    private AllowSubjects() {}

    public static void main(String[] args)
            throws CertificateException, ExecutionException, InterruptedException, IOException {
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", args[0]))) {
            for (int at = 1; at < args.length; at += 2) {
                var topic = new ResourcePattern(ResourceType.TOPIC, args[at], PatternType.LITERAL);
                var user = "User:" + subject(Path.of(args[at + 1]));
                var rights = new AccessControlEntry(user, "*", AclOperation.ALL, AclPermissionType.ALLOW);
                admin.createAcls(List.of(new AclBinding(topic, rights))).all().get();
            }
        }
    }

    private static String subject(Path file) throws CertificateException, IOException {
        try (var pem = Files.newInputStream(file)) {
            var certificate = (X509Certificate) CertificateFactory.getInstance("X.509").generateCertificate(pem);
            return certificate.getSubjectX500Principal().getName();
        }
    }
}
