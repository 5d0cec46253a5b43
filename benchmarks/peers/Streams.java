import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.yahoo.labs.samoa.instances.DenseInstance;
import com.yahoo.labs.samoa.instances.InstancesHeader;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import moa.classifiers.Classifier;
import moa.core.Utils;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/**
 * Kafka Streams, exactly once, with a MOA learner for each key. It is given the schema and never saves its
 * models, both of which favour it. Arguments: BOOTSTRAP GROUP INPUT OUTPUT SCHEMA.arff LEARNER STATE_FOLDER.
 */
public class Streams {
  final ObjectMapper json = new ObjectMapper();
  final Map<String, Classifier> learners = new HashMap<>();
  final InstancesHeader header;
  final String description;

  Streams(InstancesHeader header, String description) {
    this.header = header;
    this.description = description;
  }

  byte[] answer(String key, byte[] value) {
    try {
      JsonNode message = json.readTree(value), features = message.get("x");
      var cells = new double[header.numAttributes()];
      for (int column = 0; column < cells.length; column++) {
        var attribute = header.attribute(column);
        var cell = column == header.classIndex() ? message.get("y") : features.get(attribute.name());
        cells[column] = attribute.isNominal() ? attribute.indexOfValue(cell.asText()) : cell.asDouble();
      }
      var row = new DenseInstance(1, cells);
      row.setDataset(header);

      if (!learners.containsKey(key)) learners.put(key, Moa.learner(description, header));
      var learner = learners.get(key);
      double[] votes = learner.getVotesForInstance(row);
      learner.trainOnInstance(row);
      int best = Utils.maxIndex(votes);
      double total = Utils.sum(votes);
      return json.writeValueAsBytes(json.createObjectNode()
          .put("prediction", header.classAttribute().value(best))
          .put("confidence", total > 0 ? votes[best] / total : 0)
          .set("y", message.get("y")));
    } catch (Exception error) {
      throw new IllegalStateException(error);
    }
  }

  public static void main(String[] arguments) {
    var peer = new Streams(Moa.open(arguments[4]).getHeader(), arguments[5]);
    var topology = new StreamsBuilder();
    topology.stream(arguments[2], Consumed.with(Serdes.String(), Serdes.ByteArray()))
        .mapValues((key, value) -> peer.answer(key, value))
        .to(arguments[3], Produced.with(Serdes.String(), Serdes.ByteArray()));

    var settings = new Properties();
    settings.put("bootstrap.servers", arguments[0]);
    settings.put("application.id", arguments[1]);
    settings.put("state.dir", arguments[6]);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("compression.type", "lz4");
    settings.put("batch.size", "262144");
    settings.put("linger.ms", "5");
    new KafkaStreams(topology.build(), settings).start();
  }
}
