import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.log4j.Level;
import org.apache.log4j.Logger;
import org.apache.ranger.authorization.hadoop.config.RangerPluginConfig;
import org.apache.ranger.authorization.utils.JsonUtils;
import org.apache.ranger.plugin.contextenricher.RangerTagForEval;
import org.apache.ranger.plugin.model.RangerPolicy;
import org.apache.ranger.plugin.model.RangerTag;
import org.apache.ranger.plugin.policyengine.RangerAccessRequestImpl;
import org.apache.ranger.plugin.policyengine.RangerAccessResourceImpl;
import org.apache.ranger.plugin.policyengine.RangerAccessResult;
import org.apache.ranger.plugin.policyengine.RangerPluginContext;
import org.apache.ranger.plugin.policyengine.RangerPolicyEngine;
import org.apache.ranger.plugin.policyengine.RangerPolicyEngineImpl;
import org.apache.ranger.plugin.policyengine.RangerPolicyEngineOptions;
import org.apache.ranger.plugin.policyresourcematcher.RangerPolicyResourceMatcher.MatchType;
import org.apache.ranger.plugin.util.RangerAccessRequestUtil;
import org.apache.ranger.plugin.util.RangerRoles;
import org.apache.ranger.plugin.util.ServicePolicies;

/**
 * Evaluates requests with Ranger's policy engine: {@code Decide POLICIES ROLES REQUESTS}.
 *
 * <p>The first two files are what a Hive plugin downloads from Admin. Each line of the third has a
 * user, its group, an access, a tag, a database, a table and a column. For each, a line of
 * REQUESTS.decided has the access decision, the zone, the mask type and the row filter.
 */
final class Decide {
  private Decide() { }

  public static void main(String[] args) throws IOException {
    // At the default level, the engine spends nearly all its time on debug messages.
    Logger.getRootLogger().setLevel(Level.OFF);
    ServicePolicies policies = readJson(args[0], ServicePolicies.class);
    RangerPolicyEngineOptions options = new RangerPolicyEngineOptions();
    // These would fetch tags from Admin. Each request carries its own tag instead.
    options.disableContextEnrichers = true;
    options.disableTagRetriever = true;
    options.disablePolicyRefresher = true;
    RangerPluginConfig config =
        new RangerPluginConfig("hive", policies.getServiceName(), "decide", null, null, options);
    RangerRoles roles = readJson(args[1], RangerRoles.class);
    RangerPolicyEngine engine =
        new RangerPolicyEngineImpl(policies, new RangerPluginContext(config), roles);

    List<String> decisions = new ArrayList<>();
    for (String line : Files.readAllLines(Path.of(args[2]), UTF_8)) {
      String[] fields = line.split(" ");
      RangerAccessResult access =
          evaluateRequest(engine, fields, RangerPolicy.POLICY_TYPE_ACCESS);
      RangerAccessResult mask =
          evaluateRequest(engine, fields, RangerPolicy.POLICY_TYPE_DATAMASK);
      RangerAccessResult rowFilter =
          evaluateRequest(engine, fields, RangerPolicy.POLICY_TYPE_ROWFILTER);
      String denial = access.getPolicyId() < 0 ? "undecided" : "denied";
      decisions.add(
          String.format(
              "%s zone=%s mask=%s filter=%s",
              access.getIsAllowed() ? "allowed" : denial,
              access.getZoneName(),
              mask.getMaskType(),
              rowFilter.getFilterExpr()));
    }
    Files.write(Path.of(args[2] + ".decided"), decisions, UTF_8);
  }

  private static RangerAccessResult evaluateRequest(
      RangerPolicyEngine engine, String[] fields, int type) {
    Map<String, Object> levels = new HashMap<>(Map.of("database", fields[4], "table", fields[5]));
    if (type != RangerPolicy.POLICY_TYPE_ROWFILTER) {
      levels.put("column", fields[6]);
    }
    RangerAccessRequestImpl request =
        new RangerAccessRequestImpl(
            new RangerAccessResourceImpl(levels), fields[2], fields[0], Set.of(fields[1]), null);
    RangerTag tag = new RangerTag(fields[3], new HashMap<>());
    RangerAccessRequestUtil.setRequestTagsInContext(
        request.getContext(), new HashSet<>(Set.of(new RangerTagForEval(tag, MatchType.SELF))));
    return engine.evaluatePolicies(request, type, null);
  }

  private static <T> T readJson(String file, Class<T> type) throws IOException {
    return JsonUtils.jsonToObject(Files.readString(Path.of(file)), type);
  }
}
