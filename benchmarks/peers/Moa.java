import com.yahoo.labs.samoa.instances.Instance;
import com.yahoo.labs.samoa.instances.InstancesHeader;
import java.util.ArrayList;
import moa.classifiers.Classifier;
import moa.core.Utils;
import moa.options.ClassOption;
import moa.streams.ArffFileStream;

/** Times test-then-train over rows in memory. Arguments: FILE.arff LEARNER RUNS. Prints each run as JSON. */
public class Moa {
  static Classifier learner(String description, InstancesHeader header) throws Exception {
    var learner = (Classifier) ClassOption.cliStringToObject(description, Classifier.class, null);
    learner.prepareForUse();
    learner.setModelContext(header);
    return learner;
  }

  static ArffFileStream open(String path) {
    var file = new ArffFileStream(path, -1);
    file.prepareForUse();
    return file;
  }

  public static void main(String[] arguments) throws Exception {
    var file = open(arguments[0]);
    var rows = new ArrayList<Instance>();
    while (file.hasMoreInstances()) rows.add(file.nextInstance().getData());

    for (int run = 0; run < Integer.parseInt(arguments[2]); run++) {
      var learner = learner(arguments[1], file.getHeader());
      double right = 0;
      long start = System.nanoTime();
      for (var row : rows) {
        if (Utils.maxIndex(learner.getVotesForInstance(row)) == row.classValue()) right++;
        learner.trainOnInstance(row);
      }
      double rate = rows.size() * 1e9 / (System.nanoTime() - start);
      System.out.println("{\"accuracy\":" + right / rows.size() + ",\"rows_per_second\":" + rate + "}");
    }
    System.exit(0);
  }
}
